- name: product_title
  description: A product's name as a shop shows it to buyers.
  schema: &short {type: string, maxLength: 10000}
  aliases: [product_name, listing_title]

- name: product_description
  description: The known facts about a product, in plain prose.
  schema: &long {type: string, maxLength: 1000000}
  aliases: [product_details]

- name: product_sku
  description: The code by which a seller tells one product from another in its stock.
  schema: {type: string, maxLength: 200}
  aliases: [sku]

- name: product_brand
  description: The brand under which a product is sold.
  schema: *short
  aliases: [brand_name]
  synonyms: [brand]

- name: product_category
  description: The kind of product, in a shop's own words, such as "wiper blades".
  schema: *short

- name: product_price
  description: What one item of a product costs a buyer, in the currency that currency_code names.
  schema: &money {type: number, minimum: 0}
  unit: currency
  aliases: [retail_price, selling_price]
  synonyms: [price]

- name: product_price_tag
  description: A product's price as a buyer reads it, such as "$34.90". Empty where it has none yet.
  schema: {type: string, minLength: 0, maxLength: 200}

- name: product_cost
  description: What one item of a product costs its seller, in the currency that currency_code names.
  schema: *money
  unit: currency
  aliases: [wholesale_price, cost_of_goods]

- name: currency_code
  description: The currency of the amounts beside it, as an ISO 4217 code such as "USD".
  schema: {type: string, pattern: "^[A-Z]{3}$"}
  aliases: [iso_currency]
  synonyms: [currency]

- name: product_weight
  description: The mass of one item of a product, without its shipping package.
  schema: {type: number, minimum: 0}
  unit: kg
  aliases: [item_weight]

- name: product_rating
  description: The mean of buyers' ratings of a product, from 0 to 5 stars.
  schema: &rating {type: number, minimum: 0, maximum: 5}
  unit: stars
  aliases: [star_rating]
  synonyms: [rating]

- name: product_features
  description: What a product has or does, one short fact an item.
  schema: &points {type: array, items: *short, minItems: 0, maxItems: 1000}
  aliases: [feature_list]

- name: product_reviews
  description: What buyers have written about a product, one review an item.
  schema: {type: array, items: *long, minItems: 0, maxItems: 10000}
  aliases: [customer_reviews]

- name: product_candidates
  description: Products to choose from, each with a title and whatever else is known of it.
  schema:
    type: array
    maxItems: 10000
    items:
      type: object
      required: [title]
      properties:
        title: *short
        description: *long
        sku: {type: string}
        price: *money
        cost: *money
        rating: *rating
        monthly_sales: {type: integer, minimum: 0}
        features: *points
  aliases: [candidate_products]

- name: selection_reason
  description: Why one candidate was chosen over the others.
  schema: *long

- name: target_audience
  description: Who a product or a text is meant for, such as "first-time campers".
  schema: *short
  aliases: [intended_audience]
  synonyms: [audience]

- name: product_copy
  description: The text that sells a product on its listing. It claims only what the known facts bear out.
  schema: *long
  aliases: [listing_copy, marketing_copy]

- name: product_tagline
  description: One short line that sells a product, fit for a banner.
  schema: *short
  aliases: [product_slogan]

- name: banner_svg
  description: An advertising banner, as the source of an SVG image that needs no other file.
  schema: {type: string, maxLength: 4000000, contentMediaType: image/svg+xml}

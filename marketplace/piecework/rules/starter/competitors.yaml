- name: company_name
  description: The name of the company on whose behalf, or about which, the work is done.
  schema: &short {type: string, maxLength: 10000}
  aliases: [business_name]
  synonyms: [company, organization_name, organisation_name, employer_name]

- name: market_segment
  description: The market in which companies are compared, such as "note-taking apps for teams".
  schema: *short
  aliases: [target_market]

- name: competitor_name
  description: The name of one rival company or product.
  schema: *short
  aliases: [rival_name]

- name: competitor_names
  description: The names of the rivals in a market, the closest first.
  schema: &points {type: array, items: *short, minItems: 0, maxItems: 1000}
  aliases: [rival_names]

- name: competitor_profiles
  description: What was found out about each rival.
  schema:
    type: array
    maxItems: 1000
    items:
      type: object
      required: [name]
      properties:
        name: *short
        url: {type: string}
        summary: {type: string}
        offers:
          type: array
          maxItems: 1000
          items: &offer
            type: object
            required: [price, currency]
            properties:
              name: *short
              price: {type: number, minimum: 0}
              currency: {type: string, maxLength: 3}
              period: {type: string, enum: [once, month, year]}
              per_user: {type: boolean}
        features: *points
        strengths: *points
        weaknesses: *points
  aliases: [rival_profiles]

- name: competitor_comparison
  description: Rivals side by side, with each one's cheapest paid offer, and who lists each feature.
  schema:
    type: object
    required: [entry_prices, features]
    properties:
      entry_prices:
        type: array
        maxItems: 1000
        items: {type: object, required: [rival, offer], properties: {rival: *short, offer: *offer}}
      features:
        type: array
        maxItems: 10000
        items: {type: object, required: [name, rivals], properties: {name: *short, rivals: *points}}

- name: competitor_analysis
  description: How rivals compare with each other on offer, price and position, in plain prose.
  schema: {type: string, maxLength: 1000000}
  aliases: [competitive_analysis]

- name: lowest_competitor_price
  description: The lowest price that any rival asks, in the currency that currency_code names.
  schema: {type: number, minimum: 0}
  unit: currency

- name: market_share
  description: A company's part of all the sales in its market, from 0 to 100.
  schema: {type: number, minimum: 0, maximum: 100}
  unit: percent

- name: market_gaps
  description: Needs in a market that no rival meets well, one an item.
  schema: *points
  aliases: [market_opportunities]

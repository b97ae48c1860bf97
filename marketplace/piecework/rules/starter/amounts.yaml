- name: money_amount
  description: An amount of money in whole units, not cents, of the currency that is named beside it.
  schema: &money {type: number}
  unit: currency
  synonyms: [amount]

- name: converted_amount
  description: An amount of money after its conversion, in the currency that target_currency names.
  schema: *money
  unit: currency

- name: source_currency
  description: The currency that money is converted from, as an ISO 4217 code such as "USD".
  schema: &currency {type: string, pattern: "^[A-Z]{3}$"}
  synonyms: [from_currency, currency_from, base_currency]

- name: target_currency
  description: The currency that money is converted to, as an ISO 4217 code such as "EUR".
  schema: *currency
  synonyms: [to_currency, currency_to, quote_currency]

- name: exchange_rate
  description: How much of the target currency one unit of the source currency buys.
  schema: {type: number, minimum: 0}
  synonyms: [rate, fx_rate, conversion_rate]

- name: lowest_wanted_price
  description: The lowest price that an offer may have to be found by a search.
  schema: &price {type: number, minimum: 0}
  unit: currency
  synonyms: [min_price, price_min, minimum_price]

- name: highest_wanted_price
  description: The highest price that an offer may have to be found by a search.
  schema: *price
  unit: currency
  synonyms: [max_price, price_max, maximum_price]

- name: item_quantity
  description: How many items of one product are meant.
  schema: {type: integer, minimum: 0}
  unit: items
  synonyms: [quantity, qty]

- name: stock_ticker
  description: The symbol under which a company's stock or a fund is traded, such as "AAPL".
  schema: {type: string, maxLength: 10000}
  synonyms: [ticker, symbol, ticker_symbol, stock_symbol]

- name: place_name
  description: A geographic place as a person would name it, such as a city, an area or a landmark.
  schema: &short {type: string, maxLength: 10000}
  synonyms: [location, place, location_name, area, destination]

- name: postal_address
  description: A whole postal address with its street and city, written as one text.
  schema: *short
  synonyms: [address, full_address, formatted_address, mailing_address]

- name: street_address
  description: The street and house number of a postal address, without its city.
  schema: *short
  synonyms: [street, address_line1, address_line_1, street_line]

- name: city_name
  description: The name of a city, town or village.
  schema: *short
  synonyms: [city, town, locality]

- name: region_name
  description: The name of a state, province or other main division of a country.
  schema: *short
  synonyms: [state_or_province, province, state_name, state]

- name: postal_code
  description: The postcode or ZIP code of an address, as its country writes it.
  schema: *short
  synonyms: [zip, zip_code, zipcode, postcode, post_code, postalcode]

- name: country_name
  description: The name of a country, written out.
  schema: *short

- name: country_code
  description: A country as its two-letter ISO 3166-1 code in capitals, such as "DE".
  schema: {type: string, pattern: "^[A-Z]{2}$"}
  synonyms: [country, country_iso, iso_country, country_iso_code]

- name: latitude
  description: How far north of the equator a point is, in decimal degrees of WGS 84. South is negative.
  schema: {type: number, minimum: -90, maximum: 90}
  synonyms: [lat]

- name: longitude
  description: How far east of Greenwich a point is, in decimal degrees of WGS 84. West is negative.
  schema: {type: number, minimum: -180, maximum: 180}
  synonyms: [lon, lng, long]

- name: airport_code
  description: An airport as its three-letter IATA code, such as "OSL".
  schema: {type: string, pattern: "^[A-Z]{3}$"}
  synonyms: [airport, iata, iata_code]

- name: travel_distance
  description: The length of the way from one place to another.
  schema: {type: number, minimum: 0}
  unit: m
  synonyms: [distance, distance_m, distance_meters, distance_km]

- name: air_temperature
  description: How warm the air is at a place, as a weather report gives it.
  schema: {type: number}
  unit: celsius
  synonyms: [temperature_c, temperature_celsius, temp_c, temperature_f, temp_f, temperature]

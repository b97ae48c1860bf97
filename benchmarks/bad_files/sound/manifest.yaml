name: parcel-desk
version: 1.10
description: |
  Weighs parcels, and books them.
  Café prices: from 0.10.
runtime: {kind: http, url: "https://agents.example/parcels"}
visibility: private
shared_with: [acme]
capabilities:
  - &book
    id: parcel.book
    description: Books a parcel.
    use_when: A parcel is packed.
    inputs: [product_title, product_weight]
    optional_inputs: [page_url]
    outputs: [summary]
    optional_outputs: [word_count]
    mapping:
      product_title: items[0].name
      product_weight: {path: 'items[0]["net weight"]', unit: g, type: string}
    requires: [paid]
    effects: [parcel_booked]
    undo: parcel.cancel
    timeout_seconds: 2.5
    hire_budget: 1e-3
    memory: yes
    price: {base: 0.10, per_second: 0.002, meters: {pages: {price: 0.01, per: 10, cap: 100}}}
    checks: {summary: {min_length: 1, contains: [booked]}, word_count: {min: 0, max: 1.5e3}}
    examples:
      - input: {product_title: Wiper, product_weight: 1.25}
        output: {summary: "booked: no. 007"}
  - {<<: *book, id: parcel.cancel, effects: [], undo: null}

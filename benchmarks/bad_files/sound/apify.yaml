actorDefinition:
  name: shop-crawler
  version: 0.10
  description: Crawls <b>shops</b>.
  storages: {dataset: {fields: {type: object, properties: {price: {type: number}}}}}
  input:
    title: Shop crawler input
    schemaVersion: 1
    required: [startUrls]
    properties:
      startUrls: {title: Start, type: array, editor: requestListSources, prefill: [{url: "https://shop.example"}]}
      pageFunction: {type: string, editor: javascript}
      password: {type: string, editor: textfield, isSecret: true}
      depth: {type: integer, minimum: 0, default: 2, unit: pages, nullable: true}
      mode: {type: string, editor: select, enum: [fast, full], enumTitles: [Fast, Full]}
      proxy: {type: object, editor: proxy}

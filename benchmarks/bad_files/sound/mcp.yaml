serverInfo: {name: library, version: 1.10}
instructions: Finds books.
transports: [{type: streamable-http, url: "https://library.example/mcp"}]
tools:
  - name: find_book
    description: Finds a book by its title.
    annotations: {readOnlyHint: true}
    inputSchema:
      type: object
      required: [title]
      properties:
        title: {type: string, description: The title of a product., minLength: 1}
        shelf: {anyOf: [{$ref: "#/$defs/Shelf"}, {type: "null"}], default: null}
      $defs:
        Shelf: {type: object, patternProperties: {"^x-": {not: {type: string}}}, propertyNames: {maxLength: 9}}
    outputSchema:
      type: object
      required: [word_count]
      properties: {word_count: {type: integer, maximum: 1000000}, url: {type: string, format: uri}}
  - name: lend
    parameters: [{name: days, type: integer, required: true, enum: [7, 14]}]

swagger: "2.0"
info: {title: Scans, version: 2}
host: scans.example:8443
basePath: /api
schemes: [https]
consumes: [application/x-www-form-urlencoded]
produces: [text/csv]
securityDefinitions: {login: {type: basic}}
paths:
  /scans/{name}.csv?full=1:
    post:
      parameters:
        - {name: name, in: path, required: true, type: string}
        - {name: pages, in: formData, type: array, items: {type: integer}, collectionFormat: pipes}
      responses: {200: {description: Rows., schema: {type: file}}}
    patch:
      consumes: [application/json]
      parameters: [{name: scan, in: body, schema: {$ref: "#/definitions/Scan"}}]
      responses: {200: {description: All., schema: {type: array, items: {$ref: "#/definitions/Scan"}}}}
definitions:
  Scan: {type: object, required: [title], properties: {title: {type: string}, next: {$ref: "#/definitions/Scan"}}}

openapi: 3.1.0
info: {title: Parcels, version: 1.10, description: Books parcels.}
servers:
  - url: https://{region}.parcels.example/v1
    variables: {region: {default: eu, enum: [eu, us]}}
security: [{key: []}]
paths:
  /parcels/{id}/legs/{leg}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: getLeg
      summary: Finds a leg of a journey.
      parameters:
        - {name: leg, in: path, required: true, style: label, schema: {type: array, items: {type: integer}}}
        - {name: filter, in: query, style: deepObject, explode: true, schema: {$ref: "#/components/schemas/Place"}}
        - {name: X-Trace, in: header, deprecated: false, schema: {type: string, format: uuid}}
        - {name: seen, in: cookie, content: {application/json: {schema: {type: boolean}}}}
      responses:
        200: {description: It., content: {application/json: {schema: {$ref: "#/components/schemas/Parcel"}}}}
        default: {description: A fault.}
    put:
      servers: [{url: /v2}]
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema: {type: object, properties: {scan: {type: string, format: binary}, tags: {type: array}}}
            encoding: {tags: {style: form, explode: false}}
      responses: {2XX: {description: A label., content: {application/pdf: {}}}}
  /parcels:
    post:
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Parcel"}}}}
      responses: {204: {description: Done.}}
components:
  securitySchemes: {key: {type: apiKey, in: header, name: X-Key}}
  parameters: {Id: {name: id, in: path, required: true, schema: {type: string, pattern: "^[a-z]+$"}}}
  schemas:
    Place: {type: object, additionalProperties: false, properties: {city: {type: [string, "null"], maxLength: 80}}}
    Parcel:
      allOf: [{$ref: "#/components/schemas/Place"}, {required: [weight_kg]}]
      properties:
        weight_kg: {type: number, minimum: 0, exclusiveMinimum: true, multipleOf: 0.5, nullable: true}
        state: {enum: [new, sent], default: new, readOnly: true, example: new}
        within: {oneOf: [{$ref: "#/components/schemas/Parcel"}, {const: 0}], discriminator: {propertyName: state}}
        sizes: {type: array, prefixItems: [{type: integer}], minItems: 1, uniqueItems: true}

name: Route planner
description: Plans routes.
version: 1.10
protocolVersion: 0.3.0
url: https://routes.example/a2a
preferredTransport: JSONRPC
supportedInterfaces: [{url: "https://routes.example/rest", protocolBinding: HTTP+JSON, protocolVersion: "1.0", tenant: one}]
securitySchemes: {key: {type: apiKey, in: header, name: X-Key}}
defaultInputModes: [text/plain, image/png]
defaultOutputModes: [application/json]
capabilities:
  extensions:
    - uri: urn:piecework:a2a:skill-schemas:v1
      params:
        skills:
          draw:
            timeoutSeconds: 2.5
            inputSchema: {type: object, properties: {image_file: {type: string, format: file}}}
            outputSchema: {type: object, required: [summary], properties: {summary: {type: string}}}
skills:
  - {id: plan, name: Plan, description: Plans a route., tags: [maps], outputModes: [application/pdf]}
  - {id: draw, description: Draws a route.}
  - {id: time, inputSchema: {properties: {distance_km: {type: number}}, required: [distance_km]}}

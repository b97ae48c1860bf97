model: small
messages: [{role: system, content: Answer briefly.}]
response_format:
  json_schema: {name: answer, schema: {type: object, required: [summary], properties: {summary: {type: string}}}}
tools:
  - type: function
    function:
      name: get_weather
      description: Tells the weather.
      strict: true
      parameters:
        type: object
        required: [city]
        properties: {city: {type: string}, unit: {type: string, enum: [c, f]}}
  - {type: web_search}

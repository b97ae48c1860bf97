- name: report_topic
  description: The subject or the question that a report is to cover.
  schema: &short {type: string, maxLength: 10000}
  aliases: [report_subject]

- name: report_title
  description: The title at the head of a report.
  schema: *short
  aliases: [report_heading]

- name: key_findings
  description: The facts that matter most in an analysis, one an item, the weightiest first.
  schema: &points {type: array, items: *short, minItems: 0, maxItems: 1000}
  aliases: [main_findings, key_takeaways]

- name: recommendations
  description: What the reader of an analysis should do, one action an item, the most urgent first.
  schema: *points
  aliases: [recommended_actions]

- name: report_sections
  description: >-
    A report's body in reading order, as plain text. A section may add a list of points, a bar
    chart, and a table whose first row names its columns.
  schema:
    type: array
    maxItems: 1000
    items:
      type: object
      required: [heading, text]
      properties:
        heading: *short
        text: &long {type: string, maxLength: 4000000}
        points: *points
        bars:
          type: array
          maxItems: 1000
          items:
            type: object
            required: [label, value, caption]
            properties: {label: *short, value: {type: number, minimum: 0}, caption: *short}
        table: {type: array, items: *points, maxItems: 1000}

- name: report_sources
  description: The addresses or titles of the sources that a report draws on.
  schema: *points
  aliases: [cited_sources]

- name: report_markdown
  description: A whole report in Markdown, written but not yet laid out.
  schema: *long
  aliases: [report_text]

- name: report_html
  description: A report laid out as one HTML document that needs no other file.
  schema: *long
  aliases: [html_report]

- name: report_pdf
  description: A report laid out as a PDF file, whose bytes are written in Base64.
  schema: {type: string, maxLength: 5000000, contentEncoding: base64, contentMediaType: application/pdf}
  aliases: [pdf_report]

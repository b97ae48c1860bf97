- name: document_file
  description: A document of any format, as the id of an uploaded file.
  schema: &file {type: string, format: file, maxLength: 64}

- name: image_file
  description: A picture of any format, as the id of an uploaded file.
  schema: *file

- name: report_file
  description: A finished report of any format, as the id of an uploaded file.
  schema: *file

- name: report_html_file
  description: A report laid out as one HTML document, as the id of an uploaded file.
  schema: *file

- name: report_pdf_file
  description: A report laid out as a PDF, as the id of an uploaded file.
  schema: *file

- name: banner_file
  description: An advertising banner in any format of picture, as the id of an uploaded file.
  schema: *file

- name: attachment_files
  description: The files that go with a message or a result, as the ids of uploaded files.
  schema: {type: array, items: *file, minItems: 0, maxItems: 100}

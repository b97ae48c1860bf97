- name: document_file
  description: A document of any format, as the id of an uploaded file.
  schema: &file {type: string, format: file, maxLength: 64}

- name: image_file
  description: A picture of any format, as the id of an uploaded file.
  schema: *file

- name: report_file
  description: A finished report of any format, as the id of an uploaded file.
  schema: *file

- name: attachment_files
  description: The files that go with a message or a result, as the ids of uploaded files.
  schema: {type: array, items: *file, minItems: 0, maxItems: 100}

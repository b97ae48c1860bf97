- name: document_url
  description: The address from which a document of any format, such as a PDF, can be downloaded.
  schema: &short {type: string, maxLength: 10000}
  synonyms: [doc_url, pdf_url]

- name: document_title
  description: The title of a document, such as a paper, an article or a note.
  schema: *short
  synonyms: [doc_title, title]

- name: document_text
  description: The whole content of a document, as plain text.
  schema: &long {type: string, maxLength: 4000000}
  synonyms: [doc_text, document_content, extracted_text]

- name: markdown_text
  description: A text of any kind, written in Markdown.
  schema: *long
  synonyms: [markdown, markdown_content]

- name: csv_text
  description: A table as comma-separated values, whose first row names its columns.
  schema: *long
  synonyms: [csv, csv_data, csv_content]

- name: document_page_count
  description: How many pages a document has.
  schema: {type: integer, minimum: 0}
  unit: pages
  synonyms: [pdf_page_count]

- name: file_name
  description: The name of a file with its extension, and without its folder.
  schema: *short
  synonyms: [filename]

- name: mime_type
  description: The media type of a file or of other content, such as "application/pdf".
  schema: *short
  synonyms: [mimetype]

- name: transcript_text
  description: The words that are spoken in a recording or a video, as plain text.
  schema: *long
  synonyms: [transcript, transcription]

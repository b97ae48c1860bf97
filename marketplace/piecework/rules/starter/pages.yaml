- name: page_url
  description: The absolute http or https address of a web page.
  schema: &url {type: string, pattern: "^[Hh][Tt][Tt][Pp][Ss]?://[^\\s]", maxLength: 8000}
  aliases: [webpage_url, page_address]
  synonyms: [url, link, uri, website, website_url, web_url]

- name: page_urls
  description: The addresses of several web pages, in an order that results about them keep.
  schema: {type: array, items: *url, maxItems: 1000}
  aliases: [webpage_urls]
  synonyms: [urls, links]

- name: page_html
  description: The whole HTML source of one web page, as text.
  schema: &long {type: string, maxLength: 4000000}
  aliases: [html, raw_html, html_source]

- name: pages_html
  description: The HTML sources of several web pages, in an order that results about them keep.
  schema: {type: array, items: *long, maxItems: 1000}
  aliases: [html_pages]

- name: page_title
  description: A web page's title. It is the document's own <title>, where it has one.
  schema: &short {type: string, maxLength: 100000}
  aliases: [webpage_title, html_title]
  synonyms: [title]

- name: page_titles
  description: The titles of several web pages, in the pages' order.
  schema: {type: array, items: *short, maxItems: 1000}

- name: page_text
  description: What a reader would read on a web page, as plain text without menus, adverts or markup.
  schema: *long
  aliases: [main_text, article_text]
  synonyms: [main_content]

- name: page_texts
  description: The main texts of several web pages, in the pages' order.
  schema: {type: array, items: *long, maxItems: 1000}
  aliases: [pages_text]

- name: page_markdown
  description: A web page's main content as Markdown, with its headings, lists and links kept.
  schema: *long
  aliases: [article_markdown]
  synonyms: [markdown]

- name: page_author
  description: Who wrote a web page, as the page itself names them.
  schema: *short
  aliases: [byline, article_author]
  synonyms: [author]

- name: page_description
  description: A web page's own short account of itself, such as its meta description.
  schema: *short
  aliases: [meta_description]

- name: page_published_on
  description: The day on which a web page says that it was first published, as YYYY-MM-DD.
  schema: {type: string, format: date}
  aliases: [article_date]

- name: page_links
  description: The absolute addresses that a web page links to, in its order and each once.
  schema: {type: array, items: *url, minItems: 0, maxItems: 100000}
  aliases: [outgoing_links]
  synonyms: [links]

- name: page_headings
  description: The texts of a web page's headings, from top to bottom.
  schema: {type: array, items: *short, minItems: 0, maxItems: 100000}

- name: search_query
  description: What to search for, as keywords or a phrase in plain words.
  schema: &short {type: string, maxLength: 100000}
  synonyms: [query, q, search, keyword, keywords, term, search_term, search_terms, search_text,
    search_string, search_phrase, search_keyword, search_keywords]

- name: search_queries
  description: Several things to search for, each as keywords or a phrase in plain words.
  schema: {type: array, items: *short, maxItems: 1000}
  synonyms: [queries, search_terms]

- name: search_hits
  description: What a search of the web found, the best first, each with its address.
  schema:
    type: array
    minItems: 0
    maxItems: 10000
    items:
      type: object
      required: [url]
      properties: {url: {type: string}, title: {type: string}, snippet: {type: string}}
  synonyms: [search_results, organic_results]

- name: result_limit
  description: The maximum number of results or items to return.
  schema: {type: integer}
  synonyms: [limit, max_results, num_results, number_of_results, max_items, top_k]

- name: question_text
  description: A question to be answered, in natural language.
  schema: &long {type: string, maxLength: 1000000}
  synonyms: [question, user_question]

- name: answer_text
  description: The answer to a question, in natural language.
  schema: *long
  synonyms: [answer]

- name: prompt_text
  description: Instructions in natural language for a model, which say what it is to generate.
  schema: *long
  synonyms: [prompt, user_prompt, text_prompt]

- name: topic_name
  description: The subject that something is to be about, in a few words.
  schema: *short
  synonyms: [topic]

- name: language_name
  description: A human language by its name written out, such as "Spanish".
  schema: *short

- name: locale_tag
  description: The language and region to present something for, as a BCP 47 tag such as "en-GB".
  schema: {type: string, pattern: "^[A-Za-z]{2,3}(-[A-Za-z0-9]{1,8}){0,6}$"}
  synonyms: [locale]

- name: internet_domain
  description: An internet domain or host name, such as "example.org", with no scheme or path.
  schema: *short
  synonyms: [domain, domain_name, hostname, host_name]

- name: ip_address
  description: An IPv4 or IPv6 address, in its usual notation.
  schema: *short
  synonyms: [ip, ip_addr]

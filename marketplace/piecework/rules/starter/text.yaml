- name: text
  description: Plain text of any kind and in any language, for an agent to work on.
  schema: &text {type: string, maxLength: 4000000}
  aliases: [input_text, plain_text]

- name: texts
  description: Several plain texts, in an order that results about them keep.
  schema: {type: array, items: *text, maxItems: 1000}
  aliases: [text_list]

- name: word_count
  description: How many words a text has.
  schema: {type: integer, minimum: 0}
  unit: words
  aliases: [num_words, number_of_words]
  synonyms: [words, total_words, wordcount]

- name: character_count
  description: How many Unicode characters a text has, spaces included.
  schema: {type: integer, minimum: 0}
  unit: characters
  aliases: [char_count]

- name: reading_time
  description: How long an average reader needs for a text.
  schema: {type: number, minimum: 0}
  unit: s
  aliases: [reading_seconds]

- name: summary
  description: The main points of a longer text, in plain prose and with nothing added.
  schema: *text
  aliases: [text_summary, tldr]
  synonyms: [abstract, summary_text]

- name: summaries
  description: One summary for each of several texts or pages, in their order.
  schema: {type: array, items: *text, maxItems: 1000}
  aliases: [summary_list]

- name: max_words
  description: The most words that a text to be written may have.
  schema: {type: integer, minimum: 1}
  unit: words
  aliases: [word_limit]
  synonyms: [max_word_count]

- name: keywords
  description: The words and short phrases that best say what a text is about, the most telling first.
  schema: {type: array, items: {type: string, maxLength: 1000}, minItems: 0, maxItems: 1000}
  aliases: [key_phrases, key_terms]

- name: language
  description: The language that a text is written in, as a BCP 47 tag such as "en" or "zh-Hans".
  schema: &language {type: string, pattern: "^[A-Za-z]{2,3}(-[A-Za-z0-9]{1,8}){0,6}$"}
  aliases: [language_code, source_language]
  synonyms: [lang, source_lang, from_lang, from_language, detected_language]

- name: target_language
  description: The language to write in or translate into, as a BCP 47 tag such as "de" or "pt-BR".
  schema: *language
  aliases: [to_language]
  synonyms: [target_lang, to_lang]

- name: translation
  description: A text put into the target language, with its meaning and its paragraphs kept.
  schema: *text
  aliases: [translated_text]
  synonyms: [translated]

- name: sentiment
  description: The overall attitude that a text shows towards its subject.
  schema: {type: string, enum: [positive, neutral, negative, mixed]}
  aliases: [sentiment_label]

- name: sentiment_score
  description: A text's attitude as a number, from -1 (wholly negative) through 0 to 1 (wholly positive).
  schema: {type: number, minimum: -1, maximum: 1}
  aliases: [sentiment_polarity]

- name: named_entities
  description: The people, organisations, places and products that a text names.
  schema:
    type: array
    minItems: 0
    maxItems: 10000
    items:
      type: object
      required: [name, kind]
      properties:
        name: {type: string}
        kind: {type: string, enum: [person, organisation, place, product, other]}

- name: writing_tone
  description: How a text to be written should sound, in a few words such as "warm and brief".
  schema: {type: string, maxLength: 1000}
  aliases: [tone_of_voice]
  synonyms: [tone]

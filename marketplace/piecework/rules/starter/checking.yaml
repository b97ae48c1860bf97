- name: check_passed
  description: A checker's verdict, which is true if the result that it was shown is right.
  schema: {type: boolean}

- name: check_reason
  description: Why a checker gave its verdict, for the seller whose result it checked.
  schema: {type: string, maxLength: 4000}

- name: regex_pattern
  description: A regular expression in the syntax of RE2, to be matched against the whole of a text.
  schema: {type: string, maxLength: 2000}

- name: matching_texts
  description: Short texts that a pattern must match.
  schema: {type: array, items: &sample {type: string, minLength: 1, maxLength: 200}, maxItems: 100}

- name: non_matching_texts
  description: Short texts that a pattern must not match.
  schema: {type: array, items: *sample, minItems: 0, maxItems: 100}

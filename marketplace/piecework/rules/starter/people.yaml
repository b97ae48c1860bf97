- name: person_name
  description: A person's full name, as they would write it.
  schema: &short {type: string, maxLength: 10000}
  synonyms: [contact_name, person_full_name, name]

- name: given_name
  description: A person's given name, which in English comes first.
  schema: *short
  synonyms: [first_name, firstname, forename]

- name: family_name
  description: A person's family name, which in English comes last.
  schema: *short
  synonyms: [last_name, lastname, surname]

- name: email_address
  description: One email address, with no display name.
  schema: {type: string, format: email}
  synonyms: [email, e_mail, contact_email, user_email]

- name: phone_number
  description: A telephone number, with its country's prefix where that is known.
  schema: *short
  synonyms: [phone, telephone, telephone_number, mobile_number]

- name: job_title
  description: The name of a person's role at work, or of a job that is on offer.
  schema: *short
  synonyms: [position_title, occupation]

- name: company_domain
  description: The internet domain of a company's own website, such as "example.com".
  schema: *short
  synonyms: [organization_domain, organisation_domain]

- name: company_description
  description: What a company does, in plain prose.
  schema: {type: string, maxLength: 1000000}
  synonyms: [company_overview, about_company]

- name: industry_name
  description: The industry that a company works in, in words.
  schema: *short
  synonyms: [industry]

- name: employee_count
  description: How many people a company employs.
  schema: {type: integer, minimum: 0}
  unit: people
  synonyms: [number_of_employees, num_employees, headcount]

- name: vat_number
  description: A company's number for value added tax, with its country's prefix.
  schema: *short
  synonyms: [vat_id]

- name: email_subject
  description: The subject line of an email.
  schema: *short
  synonyms: [subject]

- name: email_body
  description: The text of an email, without its headers.
  schema: {type: string, maxLength: 4000000}
  synonyms: [body]

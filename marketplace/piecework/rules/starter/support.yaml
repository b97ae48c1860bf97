- name: message
  description: What a person says in one turn of a conversation, in their own words.
  schema: &long {type: string, maxLength: 1000000}
  aliases: [user_message, customer_message]

- name: reply
  description: What an agent says back in one turn of a conversation, ready to show to the person.
  schema: *long
  aliases: [agent_reply, assistant_reply]

- name: stage
  description: >-
    Where a conversation stands after a turn, in the agent's own word for it. A shop's stages
    are greeting, collecting, quoted, confirming and ordered.
  schema: &word {type: string, maxLength: 200}
  aliases: [conversation_stage]

- name: customer_intent
  description: What a person wants from a message, as a short label such as "ask_price".
  schema: *word
  aliases: [message_intent]

- name: buyer_questions
  description: Questions that buyers ask about a product, one an item.
  schema: {type: array, items: *long, maxItems: 1000}
  aliases: [customer_questions]

- name: buyer_answers
  description: Buyers' questions in the order asked, each with its answer.
  schema:
    type: array
    minItems: 0
    maxItems: 1000
    items:
      type: object
      required: [question, answer]
      properties: {question: *long, answer: *long, is_answered: {type: boolean}}
  aliases: [product_faq]

- name: customer_email
  description: The email address at which a customer can be reached.
  schema: {type: string, format: email, maxLength: 320}
  aliases: [buyer_email]

- name: ticket_priority
  description: How soon a request for support needs an answer.
  schema: {type: string, enum: [low, normal, high, urgent]}
  aliases: [ticket_urgency]

- name: order_reference
  description: The code by which a shop and its customer both know an order.
  schema: *word
  aliases: [order_number]

- name: quoted_total
  description: The whole price offered to a buyer after discounts, in the currency that currency_code names.
  schema: {type: number, minimum: 0}
  unit: currency
  aliases: [quoted_price]

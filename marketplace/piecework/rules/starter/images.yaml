- name: image_url
  description: The address from which a picture can be downloaded.
  schema: &url {type: string, maxLength: 100000}
  synonyms: [img_url, photo_url, picture_url, image_link]

- name: image_urls
  description: The addresses from which several pictures can be downloaded.
  schema: {type: array, items: *url, minItems: 0, maxItems: 10000}
  synonyms: [photo_urls, image_links]

- name: image_caption
  description: What a picture shows, in a sentence or two.
  schema: {type: string, maxLength: 100000}
  synonyms: [caption, alt_text, image_description]

- name: image_width
  description: How wide a picture is, in pixels.
  schema: &pixels {type: integer, minimum: 0}
  unit: pixels
  synonyms: [width]

- name: image_height
  description: How high a picture is, in pixels.
  schema: *pixels
  unit: pixels
  synonyms: [height]

- name: audio_url
  description: The address from which a sound recording can be downloaded.
  schema: *url
  synonyms: [audio_link]

- name: video_url
  description: The address at which a video can be watched or downloaded.
  schema: *url
  synonyms: [video_link]

- name: folder_path
  description: The path of a folder on the machine where the agent runs.
  schema: &path {type: string, maxLength: 4096}
  aliases: [directory_path]
  synonyms: [directory, dir_path, folder]

- name: log_text
  description: Lines from a program's log, as they were written, the oldest first.
  schema: {type: string, minLength: 0, maxLength: 4000000}
  aliases: [raw_log]

- name: log_findings
  description: The distinct problems that logs show, each with how often it occurs. Clean logs give none.
  schema:
    type: array
    minItems: 0
    maxItems: 10000
    items:
      type: object
      required: [severity, message]
      properties:
        severity: {type: string, enum: [info, warning, error, critical]}
        message: {type: string}
        count: {type: integer, minimum: 1}
        file: *path
        line: {type: integer, minimum: 1}
  aliases: [log_issues]

- name: log_error_count
  description: How many entries in the logs report an error or worse.
  schema: &count {type: integer, minimum: 0}
  unit: entries

- name: disk_used_percent
  description: How full a disk is, from 0 to 100.
  schema: {type: number, minimum: 0, maximum: 100}
  unit: percent
  aliases: [disk_usage_percent]

- name: disk_limit_percent
  description: How full a disk may be before it needs attention, from 0 to 100.
  schema: {type: number, minimum: 0, maximum: 100}
  unit: percent

- name: disk_free_bytes
  description: How much more can be written to a disk.
  schema: *count
  unit: bytes
  aliases: [free_disk_space]

- name: folder_bytes
  description: The total size of the files in a folder and in the folders within it.
  schema: *count
  unit: bytes
  aliases: [folder_size]

- name: old_log_bytes
  description: The total size of the logs that have been rotated but not compressed.
  schema: *count
  unit: bytes

- name: health_status
  description: A verdict on a system. A degraded one works but needs attention; a failing one does not work.
  schema: {type: string, enum: [healthy, degraded, failing]}
  aliases: [system_health]

- name: diagnosis
  description: The likely cause of a system's state and the evidence for it, in plain prose.
  schema: &prose {type: string, maxLength: 1000000}
  aliases: [root_cause]

- name: repair_advised
  description: Whether an automatic repair would help a system.
  schema: {type: boolean}

- name: repair_actions
  description: What a repair changed, one action an item, in the order done. None where nothing was needed.
  schema: {type: array, items: *prose, minItems: 0, maxItems: 10000}
  aliases: [repairs_made]

- name: repair_failures
  description: What a repair tried and could not do, each with its cause. None where all went well.
  schema: {type: array, items: *prose, minItems: 0, maxItems: 10000}

- name: repair_reference
  description: The code under which a repair was recorded, which its undo needs in order to reverse it.
  schema: *path

- name: notification_text
  description: What to tell the person on call about a problem, ready to send.
  schema: *prose
  aliases: [alert_text]

- name: notification_sent
  description: Whether a notification was handed over for delivery.
  schema: {type: boolean}
  aliases: [alert_sent]

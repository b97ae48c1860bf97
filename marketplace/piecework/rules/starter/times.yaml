- name: calendar_date
  description: One day, as YYYY-MM-DD.
  schema: &date {type: string, format: date}
  synonyms: [date]

- name: period_start_date
  description: The first day of a period or a range of dates, as YYYY-MM-DD.
  schema: *date
  synonyms: [start_date, from_date, date_from, begin_date]

- name: period_end_date
  description: The last day of a period or a range of dates, as YYYY-MM-DD.
  schema: *date
  synonyms: [end_date, to_date, date_to, until_date]

- name: calendar_year
  description: A year of the Gregorian calendar, with all its digits, such as 1999.
  schema: {type: integer}
  synonyms: [year]

- name: date_and_time
  description: One moment with its offset from UTC, as RFC 3339 writes it, such as "2030-01-31T09:00:00Z".
  schema: &moment {type: string, format: date-time}
  synonyms: [datetime, date_time, timestamp]

- name: period_start_time
  description: The moment at which an event or a period starts, in RFC 3339 with its offset from UTC.
  schema: *moment
  synonyms: [start_time, starts_at, start_at, start_datetime, start_date_time]

- name: period_end_time
  description: The moment at which an event or a period ends, in RFC 3339 with its offset from UTC.
  schema: *moment
  synonyms: [end_time, ends_at, end_at, end_datetime, end_date_time]

- name: time_of_day
  description: A time on the 24-hour clock, as HH:MM or HH:MM:SS, with no date or zone.
  schema: {type: string, pattern: "^([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?$"}
  synonyms: [time, clock_time]

- name: unix_time
  description: One moment, as the seconds since the Unix epoch at the start of 1970 in UTC.
  schema: {type: number}
  unit: s
  synonyms: [unix_timestamp, epoch_seconds, timestamp]

- name: timezone
  description: A time zone by its IANA name, such as "Europe/Oslo" or "UTC".
  schema: &zone {type: string, maxLength: 10000}
  synonyms: [time_zone, timezone_name, time_zone_name, iana_timezone, tz]

- name: source_timezone
  description: The time zone that a time is converted from, by its IANA name.
  schema: *zone
  synonyms: [from_timezone, from_time_zone, source_time_zone, from_tz]

- name: target_timezone
  description: The time zone that a time is converted to, by its IANA name.
  schema: *zone
  synonyms: [to_timezone, to_time_zone, target_time_zone, to_tz]

- name: weekday_name
  description: The name of a day of the week, such as "Monday".
  schema: {type: string, maxLength: 10000}
  synonyms: [day_of_week, weekday]

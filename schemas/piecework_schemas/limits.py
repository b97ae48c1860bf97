"""Every limit of size, depth, count and time.

`python -m piecework.server.web.manual` writes docs/limits.md from the `#:` comments. Each says what
the limits below it bound, and then what happens past them, unless that is a refusal.
"""

KIB = 1024
MIB = 1024 * KIB

# Bodies
#: A request for a task, quote, reply or hire.
TASK_BYTES = 5 * MIB
#: An agent's answer. The attempt fails.
RESULT_BYTES = 5 * MIB
#: All of a task's inputs and answers, each counted once. Further steps fail.
TASK_DATA_BYTES = 256 * MIB
#: A manifest, proposal, dictionary file or workflow file.
DOCUMENT_BYTES = 4 * MIB
DOCUMENT_VALUES = 250_000
#: Any other JSON body.
REQUEST_BYTES = 64 * KIB
#: Nested lists and objects, and a mapping's path.
NESTING_DEPTH = 32
#: An assignment over NATS. A rival is tried.
NATS_MESSAGE_BYTES = 8 * MIB

# Text
#: An account's, agent's, capability's, field's or step's name.
NAME_CHARS = 64
#: A description, question or reply.
DESCRIPTION_CHARS = 4_000
#: A line, such as a reason. Agents' error messages are cut.
MESSAGE_CHARS = 500
#: An endpoint's address.
URL_CHARS = 2_000
#: An `Idempotency-Key`.
IDEMPOTENCY_KEY_CHARS = 255

# Money
#: A price, cap or credit, in the currency.
AMOUNT_UNITS = 1_000_000_000
#: All the operator's credits together.
# With all credits together below this, no sum can overflow a 64-bit column.
GRANTED_UNITS = 1_000_000_000_000
#: A price's meters, and each one's `cap`, `per` and `included`.
METERS_PER_PRICE = 10
METER_UNITS = 1_000_000_000
#: Plans on sale, and each plan's calls.
PLANS_PER_LISTING = 20
INCLUDED_CALLS = 1_000_000_000
#: The time to dispute a task.
CONTEST_DAYS = 14
#: A webhook from Stripe.
STRIPE_EVENT_BYTES = 512 * KIB
#: An account's unpaid top-ups.
OPEN_TOPUPS = 20
#: How long after its own refund an account cannot refund a newer top-up itself.
WALLET_REFUND_DAYS = 30
#: How far back a reconciliation looks.
RECONCILED_DAYS = 3_650
#: Accounts named in one payout run.
ACCOUNTS_PER_RUN = 500
#: Keys, accounts or payouts in one confirmation after a restore.
ITEMS_PER_CONFIRMATION = 1_000
#: How long the recovery log keeps notes.
RECOVERY_LOG_DAYS = 90
#: One transfer, in the smallest coin. The rest carries over.
# Stripe takes eight digits.
TRANSFER_COINS = 99_999_999
#: A report, or a list of entries.
REPORT_DAYS = 366
#: A report's keys, capabilities or agents. The rest share one row.
USAGE_SUBJECTS = 100
#: A statement's PDF. The CSV has every line.
PDF_LINES = 500

# Quarantines
#: A seller's appeals.
APPEALS_PER_QUARANTINE = 3
#: The latest findings shown, their fields, and each value. Traces have the rest.
EVIDENCE_SHOWN = 10
EVIDENCE_FIELDS = 20
EVIDENCE_CHARS = 1_000
#: How often an account may requalify, in how many days.
REQUALIFY_TRIES = 3
REQUALIFY_MEMORY_DAYS = 365
#: The wait that each earlier try adds.
REQUALIFY_WAIT_DAYS = 14

# Accounts
#: Unrevoked keys and connected apps.
KEYS_PER_ACCOUNT = 1_000
#: Members and open invitations.
MEMBERS_PER_ACCOUNT = 100
#: Budgets by label.
BUDGETS_PER_ACCOUNT = 100_000
#: Schedules, and webhook endpoints.
SCHEDULES_PER_ACCOUNT = 200
WEBHOOKS_PER_ACCOUNT = 10
#: Listings, and deleted ones.
LISTINGS_PER_ACCOUNT = 1_000
DELETED_LISTINGS_PER_ACCOUNT = 1_000
#: Proposed fields awaiting review.
PROPOSALS_PER_ACCOUNT = 5_000
#: Open quotes, with their inputs (429).
QUOTES_PER_ACCOUNT = 2_000
QUOTED_BYTES_PER_ACCOUNT = 64 * MIB
#: Everything stored by an account that never had money. Unfinished tasks count 256 KiB more.
UNFUNDED_BYTES_PER_ACCOUNT = 50 * MIB
#: All such accounts together, unless admitted or suspended.
UNFUNDED_BYTES_IN_ALL = 5_000 * MIB
#: A list's `limit`.
PAGE_ITEMS = 500
#: One page of a task search, or of usage by label. The next page continues.
TASK_SEARCH_SECONDS = 2
LABEL_VALUES_PER_PAGE = 10_000

# Connected apps
#: An OAuth request or metadata document.
OAUTH_BYTES = 16 * KIB
#: An app's redirect URIs.
OAUTH_REDIRECT_URIS = 20
#: One address's registrations, or one account's metadata fetches, in 15 minutes (429).
OAUTH_CLIENTS_PER_SENDER = 100
#: Apps that nobody has connected. The oldest are deleted.
OAUTH_UNUSED_CLIENTS = 5_000
OAUTH_UNUSED_CLIENT_DAYS = 7
#: An app's refreshes in 15 minutes (429).
OAUTH_REFRESHES = 100

# Listings
#: A listing's title, README and categories.
TITLE_CHARS = 80
README_CHARS = 20_000
CATEGORIES_PER_LISTING = 3
#: Its icon's file, and each side.
ICON_BYTES = 256 * KIB
ICON_PIXELS = 2_048
#: An example's result. Larger ones are not shown.
EXAMPLE_OUTPUT_BYTES = 16 * KIB
#: Free calls' `per_customer` and `per_day`.
FREE_CALLS = 1_000_000
#: The free calls that a customer may start in a day, as a multiple of `per_customer`. Further calls
#: are charged.
# It is above 1 because a failed call uses up no free call.
FREE_CALL_TRIES = 3
#: Free calls to your own listings. Further calls are charged.
OWN_CALLS_PER_DAY = 1_000
#: A listing's `shared_with`.
SHARED_WITH_ACCOUNTS = 100

# Manifests and fields
#: `capabilities` and `examples`.
CAPABILITIES_PER_MANIFEST = 500
EXAMPLES_PER_CAPABILITY = 10
#: Each list of inputs or outputs.
FIELDS_PER_CAPABILITY = 200
#: A manifest's or capability's `fields`.
OWN_FIELDS = 1_000
#: A manifest's own fields, counted for each capability using them. Imports omit the excess.
# A pattern takes up to a millisecond to compile.
OWN_FIELD_BYTES = 4 * MIB
OWN_FIELD_PATTERNS = 10_000
#: Problems that one refusal names. The rest are counted.
PROBLEMS_NAMED = 50
#: `requires`, `effects` and `facts`.
FACTS_PER_CAPABILITY = 20
#: A field's aliases.
ALIASES_PER_FIELD = 20
#: A check's `contains` or `excludes`.
WORDS_PER_CHECK = 50
#: `timeout_seconds`, and an HTTP agent's first response.
TIMEOUT_SECONDS = 3_600
#: An HTTP agent's `timeout_seconds`, and `included_seconds`.
LONG_TIMEOUT_SECONDS = 86_400
#: `max_tool_calls` and `included_tool_calls`.
TOOL_CALLS = 10_000
#: A field's schema, following every `$ref`. Patterns have no look-around, back-references or flags.
SCHEMA_BYTES = REQUEST_BYTES
SCHEMA_PARTS = 1_000
SCHEMA_PATTERNS = 200
#: The work and CPU time of checking one input, result or manifest. The work is each part's size
#: times the rules that apply to it.
CHECK_STEPS = 200_000_000
CHECK_SECONDS = 10
#: One trial. Unfinished examples do not pass.
EXAMPLES_PER_TRIAL = 50
TRIAL_SECONDS = 120
#: An account's trials, by UTC (429).
TRIALS_PER_DAY = 500
#: One listing's results for one customer that its checker refused in 24 hours, and that no paid
#: result has covered. The listing is skipped for that customer.
UNPAID_VERDICTS_PER_DAY = 10

# Tasks
#: A task's `input` or `checks`.
INPUT_FIELDS = 200
#: Its `metadata`.
METADATA_KEYS = 20
METADATA_KEY_CHARS = 64
METADATA_VALUE_CHARS = 512
#: `want`, and a question's fields.
WANTED_FIELDS = 20
#: `allow` or `deny`.
LISTINGS_PER_FILTER = 100
#: A workflow's steps.
WORKFLOW_STEPS = 50
#: `max_items`, and so the list of a `for_each`. A longer list from a step fails that step.
FAN_OUT_ITEMS = 100
#: A task's steps, counting each item.
TASK_STEPS = 200
#: A `when`'s words times its value's length, tenfold for lists and objects. The step is skipped.
# Every step may search the same long value, and all of them at one go.
CONDITION_CHARS = 5_000_000
#: `deadline_seconds`, and how long an event stream stays open.
TASK_SECONDS = 86_400
#: `Prefer: wait`. Longer waits are shortened.
WAIT_SECONDS = 300
#: Agents tried before a step fails.
CANDIDATES_PER_STEP = 3
#: Tries at one agent, or at an undo.
ATTEMPTS_PER_CANDIDATE = 3
#: Other routes tried to the wanted fields. The task ends with what it has.
REPLANS_PER_TASK = 3
#: An agent's questions. The attempt fails.
QUESTIONS_PER_STEP = 5
#: The wait for a cross-check, plus a share of the step's time. The result is delivered, then
#: checked.
CROSS_CHECK_SECONDS = 3
#: An account's `agree: 2` steps that found no agreement, less those that did, for each capability
#: and process (429).
DISAGREEMENTS_PER_HOUR = 20
#: One version's unpaid checks. Others wait this long, then are dropped.
PROBES_AT_ONCE = 4
PROBE_WAIT_SECONDS = 3_600
#: Agents hiring agents.
HIRING_DEPTH = 3
#: The attempts that a trace shows.
ATTEMPTS_PER_TRACE = 2_000

# Schedules
#: A cron line.
CRON_CHARS = 200
#: The coming and past runs listed.
SCHEDULE_TIMES_SHOWN = 5
SCHEDULE_RUNS_KEPT = 500
#: How long a run waits for an agent before it is refused.
SCHEDULE_RETRY_MINUTES = 60
#: Refused runs in a row. The schedule pauses.
SCHEDULE_REFUSALS = 3

# Batches
#: One batch.
BATCH_ROWS = 1_000_000
BATCH_COLUMNS = 1_000
BATCH_CONCURRENCY = 1_000
#: An unpacked xlsx file. Above 32 MiB, also 200 times its packed size.
WORKBOOK_BYTES = 512 * MIB
#: CPU time and memory for reading the file.
BATCH_READ_SECONDS = 300
BATCH_READ_BYTES = 2_048 * MIB
#: Combinations of filled fields that an estimate plans. Other rows are planned when they run.
BATCH_SHAPES = 1_000
#: Bad rows listed. The rest are counted.
BAD_ROWS_NAMED = 1_000
#: How long an unstarted batch is kept.
BATCH_ESTIMATE_HOURS = 24
#: Tries at unreachable agents before a row fails.
BATCH_ROW_TRIES = 3
#: The wait for any agent. The batch pauses.
BATCH_PATIENCE_SECONDS = 120
#: Running rows that started in the last 0.1 s, in each process. One account may have half. Others
#: wait.
BATCH_ROWS_AT_WORK = 128
#: Running batches (429).
RUNNING_BATCHES_PER_ACCOUNT = 20
#: Stored batches.
BATCHES_PER_ACCOUNT = 10_000
BATCH_BYTES_PER_ACCOUNT = 10_000 * MIB

# Cases
#: One stored case.
CASE_BYTES = 256 * KIB
#: An account's cases.
CASES_PER_CAPABILITY = 200
CASES_PER_ACCOUNT = 2_000
CASE_BYTES_PER_ACCOUNT = 16 * MIB
#: Rivals compared, best ranked first.
COMPARED_LISTINGS = 20
#: Cases that orders try for free, newest first.
AUTOMATIC_CASES = 10

# Memory
#: Conversations and notes kept. The oldest go.
CONVERSATIONS_PER_CUSTOMER = 10_000
NOTES_PER_CUSTOMER_AND_LISTING = 1_000
#: A conversation's state.
STATE_BYTES = 64 * KIB
#: One result's notes, and a note or query.
NOTES_PER_RESULT = 10
NOTE_CHARS = 2_000
#: A recall's `limit`.
RECALLED_NOTES = 20

# Agents
#: How long a replaced endpoint stands by, and how long a new one may be unreachable before its
#: version fails.
STANDBY_ENDPOINT_HOURS = 24
#: One version's instances. Others get no work.
INSTANCES_PER_LISTING = 1_000
#: The attempts that an instance takes at once, and its heartbeat's size. The heartbeat is ignored.
INSTANCE_CAPACITY = 10_000
HEARTBEAT_BYTES = 1 * MIB
#: One account's heartbeats, hires and unawaited results in each process. Each KiB counts as another
#: message, and five seconds' worth may come at once. The sender is muted.
AGENT_MESSAGES_PER_SECOND = 2_000
#: Redirects from an endpoint.
REDIRECTS = 3
#: One attempt's open hires. Others wait.
HIRES_AT_ONCE = 100
#: A message to the kit's loop.
LOOP_MESSAGE_CHARS = 20_000

# Streams
#: One attempt's streamed text, its whole HTTP answer, and its updates, of which twenty seconds'
#: worth may come at once. The attempt fails.
STREAM_CHARS = 1_000_000
STREAM_BYTES = 64 * MIB
UPDATES_PER_SECOND = 1_000
#: One `delta` event. Longer text is split.
DELTA_CHARS = 16_000
#: Progress lines accepted, with bursts of four seconds' worth, and those kept for a late reader.
#: Others are dropped.
PROGRESS_PER_SECOND = 5
PROGRESS_LINES = 20
#: An attempt's log. Its start is dropped.
LOG_CHARS = 32_000

# Files
#: One upload.
FILE_BYTES = 100 * MIB
UPLOAD_SECONDS = 3_600
#: Its name and `Content-Type`.
FILE_NAME_CHARS = 255
MEDIA_TYPE_CHARS = 255
#: An account's files.
FILES_PER_ACCOUNT = 100_000
STORED_BYTES_PER_ACCOUNT = 10_000 * MIB
#: One seller's uploads for a step.
FILES_PER_STEP = 100
#: Files that an input names.
FILES_PER_INPUT = 1_000
#: Free space that uploads leave, or a fifth of a smaller disk (503).
DISK_RESERVE_BYTES = 1_024 * MIB

# Webhooks
#: A step's input in a notice. Larger ones are omitted.
NOTICE_INPUT_BYTES = 32 * KIB
#: An endpoint's answer. The try fails.
NOTICE_SECONDS = 10
NOTICE_ANSWER_BYTES = 64 * KIB

# Goals and search
#: A goal, and a search.
GOAL_CHARS = 2_000
SEARCH_CHARS = 500
#: The steps a model may plan, and its corrections before `no_plan`.
GOAL_STEPS = 8
GOAL_CORRECTIONS = 3
#: Terms matched. The rest are ignored.
QUERY_TERMS = 32
#: Searches by meaning per account, and for all strangers together. Others go by words.
DAILY_EMBEDDED_QUERIES = 5_000

# The web app
#: The shortest and longest password, and an email address.
PASSWORD_LEAST_CHARS = 10
PASSWORD_CHARS = 200
EMAIL_CHARS = 254
#: One form, with its files.
# A form is held in memory whole, so larger files go through the API.
FORM_FIELDS = 5_000
FORM_BYTES = 16 * MIB
FILES_PER_FORM = 100
#: A form sent after its session ended. Its text is not kept.
DRAFT_BYTES = MIB
#: What a task's page shows. The rest is a download.
SHOWN_CHARS_PER_VALUE = 20_000
SHOWN_CHARS_PER_PAGE = 200_000
#: Drawing a PDF's first page. Past these, the PDF is only a download.
PDF_PREVIEW_BYTES = 20 * MIB
PDF_PREVIEW_SECONDS = 5
PDF_PREVIEW_MEMORY_BYTES = 512 * MIB
#: The pages that the playground fetches for one field, and each one's size and time.
PAGES_PER_FORM = 10
PAGE_FETCH_BYTES = 3 * MIB
PAGE_FETCH_SECONDS = 15
#: The pages fetched for an account in a quarter of an hour. Further ones get 429.
PAGE_FETCHES_PER_ACCOUNT = 60
#: Previews and fetches in one server process. Others wait.
MARKDOWN_RENDERS_AT_ONCE = 2
PDF_PREVIEWS_AT_ONCE = 2
PAGE_FETCHES_AT_ONCE = 20
#: The operator's terms or privacy policy, and a request changing them.
TERMS_CHARS = 100_000
SITE_BYTES = 2 * MIB
#: How long a session, an emailed link and an invitation last.
SESSION_DAYS = 14
SIGN_IN_LINK_MINUTES = 60
INVITATION_DAYS = 7
#: Accounts that one address signs in to. Others sign in by name.
LOGINS_PER_EMAIL = 5
#: Wrong two-factor codes (429). Recovery codes still work.
CODE_TRIES_PER_DAY = 20

# Signing in. Each is for 15 minutes, and gives 429.
#: A member's wrong two-factor codes.
CODE_TRIES = 5
#: One browser's wrong passwords for an account.
SIGN_IN_TRIES_PER_BROWSER = 10
#: Wrong passwords from all unknown browsers. Further tries wait in a queue instead, and the right
#: password still works.
SIGN_IN_TRIES_PER_ACCOUNT = 10
#: Sign-ins, sign-ups and resets from one network address.
SIGN_IN_TRIES_PER_ADDRESS = 100
#: Invitations, and each other kind of mail.
INVITATIONS_PER_ACCOUNT = 30
RESET_MAILS_PER_ACCOUNT = 3
#: Invitations and confirmations to one email address.
UNCONFIRMED_MAILS_PER_ADDRESS = 10

# Imports
#: A description to import, with references expanded.
SOURCE_BYTES = 16 * MIB
SOURCE_VALUES = 1_000_000
SOURCE_DEPTH = 100
#: The request holding it.
# A document grows by its escapes, and an edited manifest and its baseline may come with it.
IMPORT_REQUEST_BYTES = 24 * MIB
#: Imports under way, per process (429).
# One import can take seconds of processor time, and hundreds of megabytes.
IMPORTS_AT_ONCE = 8
IMPORTS_AT_ONCE_PER_ACCOUNT = 2
#: Imports under review. The oldest go.
REVIEWS_PER_ACCOUNT = 5
REVIEW_HOURS = 24
#: A foreign schema, following every `$ref`.
UNROLLED_PARTS = 1_000_000
#: One field's schema. Its deepest parts are loosened.
PARTS_PER_IMPORTED_FIELD = 400
#: A2A skills or MCP tools, and their pages.
OFFERS_PER_DOCUMENT = 5_000
PAGES_PER_TOOL_LIST = 500
#: An OpenAPI document.
# References let a small document have any number of fields.
OPERATIONS_PER_DOCUMENT = 20_000
FIELDS_PER_DOCUMENT = 200_000
#: One operation. It is skipped.
PARAMETERS_PER_OPERATION = 1_000
#: A list of functions.
TOOLS_PER_DOCUMENT = 20_000
#: Sample calls.
SAMPLES_PER_IMPORT = 10
SAMPLE_SECONDS = 20
#: Outputs that one sample adds. The rest are only in the whole answer.
SAMPLED_FIELDS = 100
#: One listing's fields. The rest match by words.
FIELDS_MATCHED_BY_MEANING = 300
#: Entries in each choice, and those with `*`.
CHOICES_PER_IMPORT = 1_000
WILDCARD_PATTERNS = 50
#: An upstream credential.
CREDENTIAL_CHARS = 8_192
#: A chat listing's system message.
INSTRUCTION_CHARS = 100_000
#: Items from an actor's dataset.
ITEMS_PER_RUN = 100_000
#: One call's files, each way. The attempt fails.
# A file passes to or from a foreign agent in one piece, in memory.
ATTACHMENT_BYTES = 20 * MIB
#: A web API call's address and headers. The attempt fails.
# Common servers refuse more.
HEAD_CHARS = 16 * KIB
#: An A2A agent's answer. The attempt fails.
A2A_VALUES = 100_000

# Gateways
#: Marketplaces that a request passes through.
MARKETPLACE_HOPS = 3
#: OpenAI models listed. Unlisted ones still work.
# The protocol has no pages.
LISTED_MODELS = 1_000
#: Earlier answers that a Responses request names.
# Each is read from the database.
ITEM_REFERENCES = 200
#: An order's keys and list items, besides its input.
GATEWAY_NAMES = 5_000
#: Work on converting MCP arguments. The rest stay as written.
COERCION_STEPS = 20_000
#: A2A's `contextId` and `pageSize`.
CONTEXT_CHARS = 200
A2A_PAGE_TASKS = 100
#: An A2A message's data. Larger outputs come as JSON text.
# Protobuf reads messages 100 deep, and each level of JSON takes three.
A2A_MESSAGE_VALUES = 20_000
A2A_DATA_DEPTH = 28
#: Files inside an A2A or MCP result. The rest are links.
INLINE_FILE_BYTES = 2 * MIB

# The command
#: A text file in `name=@file`.
# A file in UTF-16 may halve on its way into JSON.
TEXT_FILE_BYTES = 2 * TASK_BYTES
#: One `piecework eval`.
CASES_PER_FILE = 1_000
#: The path of `PIECEWORK_CACHE`.
# Conda writes a program's own path into it, over a placeholder of 255 bytes.
CACHE_PATH_BYTES = 230

# Load. Each is per process, and one account may use half. Further work waits its turn, unbilled.
#: Orders and task reads being worked on, and an eighth as many other requests.
REQUESTS_AT_WORK = 128
#: Queued orders, with as many other requests; and all unanswered requests, streams included (429 or
#: 503).
WAITING_REQUESTS = 4_096
OPEN_REQUESTS = 40_000
#: Bodies over 64 KiB.
BODY_BYTES_AT_ONCE = 256 * MIB
#: Values over 16 KiB going to agents.
INPUT_BYTES_AT_ONCE = 64 * MIB
#: Large tasks and traces being read.
READ_BYTES_AT_ONCE = 512 * MIB
#: Audits, reports, statements and large documents.
HEAVY_JOBS_AT_ONCE = 2
#: Checks that may take over 10 ms.
CHECKS_AT_ONCE = 2
#: Calls to HTTP and imported agents.
AGENT_CALLS_AT_ONCE = 20_000
#: Results with the judge.
JUDGEMENTS_AT_ONCE = 128
#: The judge's samples. The result is delivered unscored.
JUDGE_SAMPLES_AT_ONCE = 16
JUDGE_SAMPLE_SECONDS = 10

# Clients
#: The wait for a turn (429 or 503).
TURN_SECONDS = 25
#: An account's total rate, in multiples of `PIECEWORK_RATE_LIMIT` (429).
KEY_RATES_PER_ACCOUNT = 10
#: From one address with no key or session. Ten seconds' worth may come at once (429).
KEYLESS_REQUESTS_PER_SECOND = 500
#: A request's address and headers.
REQUEST_HEAD_BYTES = 64 * KIB
#: Requests sent ahead of their answers. The connection closes.
PIPELINED_REQUESTS = 100
#: To send headers or another KiB, or to read on. The connection closes.
STALLED_CLIENT_SECONDS = 30

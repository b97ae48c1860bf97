"""Every limit of size, depth, count and time. `docs/limits.md` lists the same values."""

KIB = 1024
MIB = 1024 * KIB

# Bodies
TASK_BYTES = 5 * MIB
RESULT_BYTES = 5 * MIB
TASK_DATA_BYTES = 256 * MIB
DOCUMENT_BYTES = 4 * MIB
REQUEST_BYTES = 64 * KIB
NATS_MESSAGE_BYTES = 8 * MIB
NESTING_DEPTH = 32
DOCUMENT_VALUES = 250_000
FILE_BYTES = 100 * MIB

# Words
NAME_CHARS = 64
DESCRIPTION_CHARS = 4_000
MESSAGE_CHARS = 500
URL_CHARS = 2_000
IDEMPOTENCY_KEY_CHARS = 255
GOAL_CHARS = 2_000
SEARCH_CHARS = 500

# Money
AMOUNT_UNITS = 1_000_000_000
PLANS_PER_LISTING = 20
INCLUDED_CALLS = 1_000_000_000
CONTEST_DAYS = 14
APPEALS_PER_QUARANTINE = 3
EVIDENCE_SHOWN = 10
EVIDENCE_FIELDS = 20
EVIDENCE_CHARS = 1_000
#: An account may requalify this often in that many days. Each earlier try adds to the wait.
REQUALIFY_TRIES = 3
REQUALIFY_MEMORY_DAYS = 365
REQUALIFY_WAIT_DAYS = 14
#: With all credits together below this, no sum can overflow a 64-bit column.
GRANTED_UNITS = 1_000_000_000_000

# Accounts
KEYS_PER_ACCOUNT = 1_000
LISTINGS_PER_ACCOUNT = 1_000
PROPOSALS_PER_ACCOUNT = 5_000
QUOTES_PER_ACCOUNT = 2_000
QUOTED_BYTES_PER_ACCOUNT = 64 * MIB
WEBHOOKS_PER_ACCOUNT = 10
STORED_BYTES_PER_ACCOUNT = 10_000 * MIB
#: Files and rows together, for an account that has never had money.
UNFUNDED_BYTES_PER_ACCOUNT = 50 * MIB
UNFUNDED_BYTES_IN_ALL = 5_000 * MIB
DISK_RESERVE_BYTES = 1_024 * MIB
PAGE_ITEMS = 500

# Listings
TITLE_CHARS = 80
README_CHARS = 20_000
CATEGORIES_PER_LISTING = 3
ICON_BYTES = 256 * KIB
ICON_PIXELS = 2_048
EXAMPLE_OUTPUT_BYTES = 16 * KIB
FREE_CALLS = 1_000_000
#: A customer may start this many tasks a day for each free call, since failed ones use up none.
FREE_CALL_TRIES = 3
OWN_CALLS_PER_DAY = 1_000
DELETED_LISTINGS_PER_ACCOUNT = 1_000

# Manifests and fields
CAPABILITIES_PER_MANIFEST = 500
FIELDS_PER_CAPABILITY = 200
OWN_FIELDS = 1_000
#: For all of a manifest's own fields, each counted once for each capability that uses it.
OWN_FIELD_BYTES = 4 * MIB
#: A pattern takes up to a millisecond to compile.
OWN_FIELD_PATTERNS = 10_000
PROBLEMS_NAMED = 50
FACTS_PER_CAPABILITY = 20
EXAMPLES_PER_CAPABILITY = 10
ALIASES_PER_FIELD = 20
WORDS_PER_CHECK = 50
TIMEOUT_SECONDS = 3_600
#: For an HTTP agent, which may post its result later.
LONG_TIMEOUT_SECONDS = 86_400
TOOL_CALLS = 10_000
METERS_PER_PRICE = 10
METER_UNITS = 1_000_000_000
TRIAL_SECONDS = 120
EXAMPLES_PER_TRIAL = 50
TRIALS_PER_DAY = 500
UNPAID_VERDICTS_PER_DAY = 10
SHARED_WITH_ACCOUNTS = 100
SCHEMA_BYTES = REQUEST_BYTES
#: Subschemas, each counted as often as a `$ref` leads to it.
SCHEMA_PARTS = 1_000
SCHEMA_PATTERNS = 200
#: For all the values of one input, result or manifest, as `schema_costs.py` counts them.
CHECK_STEPS = 200_000_000
CHECK_SECONDS = 10

# Tasks
INPUT_FIELDS = 200
WAIT_SECONDS = 300
CANDIDATES_PER_STEP = 3
ATTEMPTS_PER_CANDIDATE = 3
WANTED_FIELDS = 20
WORKFLOW_STEPS = 50
FAN_OUT_ITEMS = 100
TASK_STEPS = 200
#: Every step may search the same long value, and all of them at one go.
CONDITION_CHARS = 5_000_000
TASK_SECONDS = 86_400
QUESTIONS_PER_STEP = 5
REPLANS_PER_TASK = 3
#: Beside a share of the step's own time.
CROSS_CHECK_SECONDS = 3
DISAGREEMENTS_PER_HOUR = 20
PROBES_AT_ONCE = 4
PROBE_WAIT_SECONDS = 3_600
LISTINGS_PER_FILTER = 100
FILES_PER_STEP = 100
HIRING_DEPTH = 3
MARKETPLACE_HOPS = 3
ATTEMPTS_PER_TRACE = 2_000

# Cases
CASE_BYTES = 256 * KIB
CASES_PER_CAPABILITY = 200
CASES_PER_ACCOUNT = 2_000
CASE_BYTES_PER_ACCOUNT = 16 * MIB
COMPARED_LISTINGS = 20
AUTOMATIC_CASES = 10

# Memory
CONVERSATIONS_PER_CUSTOMER = 10_000
STATE_BYTES = 64 * KIB
NOTES_PER_RESULT = 10
NOTE_CHARS = 2_000
NOTES_PER_CUSTOMER_AND_LISTING = 1_000
RECALLED_NOTES = 20

# Agents
STANDBY_ENDPOINT_HOURS = 24
INSTANCES_PER_LISTING = 1_000
INSTANCE_CAPACITY = 10_000
HEARTBEAT_BYTES = 1 * MIB
#: For one account, in each process. A message counts once more for each KiB.
AGENT_MESSAGES_PER_SECOND = 2_000
REDIRECTS = 3
HIRES_AT_ONCE = 100
LOOP_MESSAGE_CHARS = 20_000

# Streams. Each is for one attempt.
STREAM_CHARS = 1_000_000
STREAM_BYTES = 64 * MIB
DELTA_CHARS = 16_000
UPDATES_PER_SECOND = 1_000
PROGRESS_PER_SECOND = 5
PROGRESS_LINES = 20
LOG_CHARS = 32_000

# Files
FILES_PER_INPUT = 1_000
FILE_NAME_CHARS = 255
MEDIA_TYPE_CHARS = 255
FILES_PER_ACCOUNT = 100_000
UPLOAD_SECONDS = 3_600

# Webhooks
NOTICE_INPUT_BYTES = 32 * KIB
NOTICE_SECONDS = 10
NOTICE_ANSWER_BYTES = 64 * KIB

# Goals and search
GOAL_CORRECTIONS = 3
GOAL_STEPS = 8
#: How many queries are embedded in a day for each account, and for all without a key together.
DAILY_EMBEDDED_QUERIES = 5_000
#: Of a longer query, the first so many terms that the catalog has are used.
QUERY_TERMS = 32

# The web app
PASSWORD_LEAST_CHARS = 10
PASSWORD_CHARS = 200
EMAIL_CHARS = 254
FORM_FIELDS = 5_000
#: A form is held in memory whole, so larger files go through the API.
FORM_BYTES = 16 * MIB
FILES_PER_FORM = 100
SHOWN_CHARS_PER_VALUE = 20_000
SHOWN_CHARS_PER_PAGE = 200_000
SESSION_DAYS = 14
SIGN_IN_LINK_MINUTES = 60
#: The next four are for a quarter of an hour.
SIGN_IN_TRIES_PER_BROWSER = 10
SIGN_IN_TRIES_PER_ACCOUNT = 10
SIGN_IN_TRIES_PER_ADDRESS = 100
RESET_MAILS_PER_ACCOUNT = 3

# Imports
SOURCE_BYTES = 16 * MIB
#: A document grows by its escapes, and an edited manifest and its baseline may come with it.
IMPORT_REQUEST_BYTES = 24 * MIB
#: In each process. One import can take seconds of processor time, and hundreds of megabytes.
IMPORTS_AT_ONCE = 8
IMPORTS_AT_ONCE_PER_ACCOUNT = 2
REVIEWS_PER_ACCOUNT = 5
REVIEW_HOURS = 24
SOURCE_VALUES = 1_000_000
SOURCE_DEPTH = 100
#: A schema that would have more parts than this, if it were written out, is a bomb.
UNROLLED_PARTS = 1_000_000
PARTS_PER_IMPORTED_FIELD = 400
OFFERS_PER_DOCUMENT = 5_000
PAGES_PER_TOOL_LIST = 500
OPERATIONS_PER_DOCUMENT = 20_000
#: References let a small document have any number.
FIELDS_PER_DOCUMENT = 200_000
PARAMETERS_PER_OPERATION = 1_000
TOOLS_PER_DOCUMENT = 20_000
SAMPLES_PER_IMPORT = 10
SAMPLE_SECONDS = 20
SAMPLED_FIELDS = 100
FIELDS_MATCHED_BY_MEANING = 300
CHOICES_PER_IMPORT = 1_000
WILDCARD_PATTERNS = 50
CREDENTIAL_CHARS = 8_192
INSTRUCTION_CHARS = 100_000
ITEMS_PER_RUN = 100_000
#: A file passes to or from a foreign agent in one piece, in memory.
ATTACHMENT_BYTES = 20 * MIB
#: Of the address, and of the customer's headers. Common servers refuse more.
HEAD_CHARS = 16 * KIB

# Gateways
#: The protocol has no pages. A model that is not listed works all the same.
LISTED_MODELS = 1_000
GATEWAY_NAMES = 5_000
CONTEXT_CHARS = 200
#: Protobuf reads messages 100 deep, and each level of JSON takes three.
A2A_DATA_DEPTH = 28
A2A_PAGE_TASKS = 100
A2A_VALUES = 100_000
A2A_MESSAGE_VALUES = 20_000
#: Of all the files in one result. The rest are given as addresses, which need the API key.
INLINE_FILE_BYTES = 2 * MIB

# Payments and statements
STRIPE_EVENT_BYTES = 512 * KIB
OPEN_TOPUPS = 20
RECONCILED_DAYS = 3_650
ACCOUNTS_PER_RUN = 500
ITEMS_PER_CONFIRMATION = 1_000
RECOVERY_LOG_DAYS = 90
#: Stripe takes eight digits.
TRANSFER_COINS = 99_999_999
#: The most days in one usage report, revenue report or list of entries.
REPORT_DAYS = 366
#: So many keys, capabilities or agents have rows of their own, and the rest share one.
USAGE_SUBJECTS = 100
#: A PDF lists so many lines. Its totals are of them all.
PDF_LINES = 500

# The command
#: A file in UTF-16 may halve on its way into JSON.
TEXT_FILE_BYTES = 2 * TASK_BYTES
CASES_PER_FILE = 1_000
#: Conda writes a program's own path into it, over a placeholder of 255 bytes.
CACHE_PATH_BYTES = 230

# Load. Each is for one process, and one account alone may have half of it.
REQUESTS_AT_WORK = 128
WAITING_REQUESTS = 4_096
OPEN_REQUESTS = 40_000
BODY_BYTES_AT_ONCE = 256 * MIB
INPUT_BYTES_AT_ONCE = 64 * MIB
READ_BYTES_AT_ONCE = 512 * MIB
HEAVY_JOBS_AT_ONCE = 2
CHECKS_AT_ONCE = 2
AGENT_CALLS_AT_ONCE = 20_000
JUDGEMENTS_AT_ONCE = 128
JUDGE_SAMPLES_AT_ONCE = 16
JUDGE_SAMPLE_SECONDS = 10

# Clients
TURN_SECONDS = 25
KEY_RATES_PER_ACCOUNT = 10
KEYLESS_REQUESTS_PER_SECOND = 500
REQUEST_HEAD_BYTES = 64 * KIB
PIPELINED_REQUESTS = 100
STALLED_CLIENT_SECONDS = 30

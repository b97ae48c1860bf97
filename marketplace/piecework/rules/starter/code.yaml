- name: source_code
  description: The source text of a program, or of a part of one.
  schema: &long {type: string, maxLength: 4000000}
  synonyms: [code, code_snippet, snippet]

- name: programming_language
  description: The programming language that source code is written in, such as "python".
  schema: &short {type: string, maxLength: 10000}
  synonyms: [language, code_language]

- name: code_diff
  description: A change to source code, as a unified diff.
  schema: *long
  synonyms: [diff, patch, unified_diff]

- name: repository_url
  description: The address from which a Git repository can be read or cloned.
  schema: *short
  synonyms: [repo_url, git_url, clone_url, git_repo_url]

- name: repository_owner
  description: The user or organisation that a Git repository belongs to at its host.
  schema: *short
  synonyms: [owner, repo_owner]

- name: repository_name
  description: The name of a Git repository at its host, without its owner.
  schema: *short
  synonyms: [repo, repository, repo_name]

- name: git_branch
  description: The name of a branch in a Git repository.
  schema: *short
  synonyms: [branch, branch_name]

- name: commit_hash
  description: The SHA that identifies a Git commit, whole or shortened.
  schema: *short
  synonyms: [commit_sha, commit_id, sha]

- name: commit_message
  description: The message that says what a Git commit changes, and why.
  schema: *long

- name: issue_number
  description: The number of an issue in its repository's tracker.
  schema: {type: integer}

- name: pull_request_number
  description: The number of a pull request in its repository.
  schema: {type: integer}
  synonyms: [pull_number, pr_number]

- name: file_path
  description: The path of a file in a repository, or on the machine where the agent runs.
  schema: *short
  synonyms: [path, filepath]

- name: package_name
  description: The name of a software package or library in its registry.
  schema: *short
  synonyms: [package, library_name]

- name: sql_statement
  description: A query or another statement in SQL.
  schema: *long
  synonyms: [sql, sql_query, query, statement]

- name: database_table
  description: The name of a table in a database.
  schema: *short
  synonyms: [table_name, table]

# Inspect a folder and judge it, repair it if that is advised, look again, and notify if it is
# still unwell:  piecework workflow operations-check.yaml folder_path=shop
steps:
  - id: inspect
    capability: operations.inspect
  - id: judge
    capability: operations.judge
    depends_on: [inspect]
  - id: repair
    capability: operations.repair
    when: {field: judge.repair_advised, equals: true}
  - id: inspect-again
    capability: operations.inspect
    depends_on: [repair]
    when: {field: judge.health_status, excludes: [healthy]}
  - id: judge-again
    capability: operations.judge
    depends_on: [inspect-again]
  - id: notify
    capability: operations.notify
    depends_on: [judge-again, repair]
    when: {field: judge-again.health_status, excludes: [healthy]}

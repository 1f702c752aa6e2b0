# run.sh fills in the words in capitals.
server:
  - !channel {address: "127.0.0.1:PORT", insecure-mode: true}
authorization: {method: none}
monitoring: {enabled: false}
thread-pool-size: 100
connections:
  - !sql-connection &database
    connection-string: postgresql://bgd@127.0.0.1:SQL_PORT/postgres
storages:
  - !disk-storage &blobs {path: FOLDER/blobs}
schedulers:
  # It has no action cache, so that a second build really runs.
  - !sql-scheduler &scheduler
    sql: *database
    storage: *blobs
    property-set: !dynamic-property-set {match-property-keys: [unixUID, unixGID], unique-property-keys: [], wildcard-property-keys: []}
    # Seconds of silence after which a worker's action goes to another.
    bot-session-keepalive-timeout: 20
    assigners:
      - !priority-age-assigner {count: 1, interval: 0.2}
instances:
  - name: ""
    services:
      - !execution {scheduler: *scheduler}
      - !cas {storage: *blobs}
      - !bytestream {storage: *blobs}

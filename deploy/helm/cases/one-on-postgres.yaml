# One replica, on the bundled Postgres.
store:
  bundled: {enabled: true}

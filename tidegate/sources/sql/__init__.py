"""Tables and queries in SQL engines. Every command that names an engine imports its module, so
that loads its driver and Arrow only once it runs a query."""

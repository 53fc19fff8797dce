"""What an agent writes down: the ledger, the history and the audit trail."""

"""Carries out orders: parcels, seals, outbox and inbox, dead letters, replies, parking."""

"""Carries out orders: parcels, seals, outbox and inbox, shed headers, dead letters, replies."""

from dispatcher.dispatcher import Dispatcher
from dispatcher.identity import IdentityError
from dispatcher.listing import Entry
from dispatcher.post import Post
from dispatcher.refusals import Refusal, Refusals

__all__ = ["Dispatcher", "Entry", "IdentityError", "Post", "Refusal", "Refusals"]

"""Carries out orders: parcels, seals, outbox and inbox, shed headers, dead letters, replies."""

from dispatcher.dispatcher import Dispatcher
from dispatcher.identity import IdentityError
from dispatcher.post import Post
from dispatcher.refusals import Refusal, Refusals

__all__ = ["Dispatcher", "IdentityError", "Post", "Refusal", "Refusals"]

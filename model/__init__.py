"""The frozen types that pass between packages.

Times are seconds unless the name says otherwise. A figure that is None is unknown, never zero.
"""

from model.alert import Action, Alert, Pushed
from model.order import Decision, Moved, Order, Outcome, Pick, Reason, Source, Ticket
from model.report import Ask, Grant, LinkQuality, Member, Report, ServiceReport, Spend, Stamp
from model.request import MARKS, Death, Mark, Request, Wire
from model.sample import BrokerHealth, Echoed, Look, Sample

__all__ = [
    "MARKS",
    "Action",
    "Alert",
    "Ask",
    "BrokerHealth",
    "Death",
    "Decision",
    "Echoed",
    "Grant",
    "LinkQuality",
    "Look",
    "Mark",
    "Member",
    "Moved",
    "Order",
    "Outcome",
    "Pick",
    "Pushed",
    "Reason",
    "Report",
    "Request",
    "Sample",
    "ServiceReport",
    "Source",
    "Spend",
    "Stamp",
    "Ticket",
    "Wire",
]

"""What operators write: typed settings, durations and rates, errors with file and line."""

from config.document import Document
from config.errors import ConfigError, Invalid, Problem, did_you_mean
from config.fields import File, Name, Section
from config.reader import read_document, read_yaml
from config.settings import Service, Settings, load_settings
from config.units import Bandwidth, Duration, Rate, Size, parse_duration, show_duration

__all__ = [
    "Bandwidth",
    "ConfigError",
    "Document",
    "Duration",
    "File",
    "Invalid",
    "Name",
    "Problem",
    "Rate",
    "Section",
    "Service",
    "Settings",
    "Size",
    "did_you_mean",
    "load_settings",
    "parse_duration",
    "read_document",
    "read_yaml",
    "show_duration",
]

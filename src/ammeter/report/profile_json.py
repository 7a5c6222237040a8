"""A profile as JSON."""

import json
from dataclasses import asdict

from ammeter.profile.results import SCHEMA, JobProfile, Profile, ScriptProfile, TraceProfile

_KINDS = {TraceProfile: "trace", JobProfile: "traces", ScriptProfile: "script"}


def profile_json(profile: Profile) -> str:
    return json.dumps({"schema": SCHEMA, "kind": _KINDS[type(profile)], **asdict(profile)}, indent=2) + "\n"

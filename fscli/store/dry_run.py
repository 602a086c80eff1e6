"""A workspace that only looks artifacts up, and explains why one would have to be computed."""

import functools
import json
from typing import Any

from fscli.errors import format_truncated_list
from fscli.store.artifacts import ID_DIGITS, Artifact
from fscli.store.plan import Plan
from fscli.store.workspace import Workspace, Writer


class NotCachedError(Exception):
    """Raised in a dry run where work would begin. The message is the reason for that work."""


class DryRunWorkspace(Workspace):
    dry_run = True

    def get_or_create(self, plan: Plan, write: Writer) -> Artifact:
        artifact = self.find(plan)
        if artifact and not self.force:
            return artifact
        if any(path.name.endswith(plan.id[:ID_DIGITS]) for path in self.unfinished()):
            raise NotCachedError("resumes unfinished work")
        raise NotCachedError("--force" if artifact else self._explain_miss(plan))

    @functools.cached_property
    def _stored(self) -> list[Artifact]:
        return self.artifacts()

    def _explain_miss(self, plan: Plan) -> str:
        """By the differences from the most similar artifact with the same inputs or label."""
        similar = [
            (_list_differences(plan, artifact), artifact)
            for artifact in self._stored
            if artifact.kind == plan.kind
            and (artifact.label == plan.safe_label or _has_same_inputs(plan, artifact))
        ]
        if not similar:
            return f"no such {plan.kind} artifact exists"
        differences, nearest = min(similar, key=lambda pair: len(pair[0]))
        summary = format_truncated_list(differences or ["its code"], 3)
        return f"differs from {nearest.path.name} in {summary}"


def _has_same_inputs(plan: Plan, artifact: Artifact) -> bool:
    stored = {role: record["digest"] for role, record in artifact.manifest["inputs"].items()}
    return bool(stored) and stored == {role: a.digest for role, a in plan.inputs.items()}


def _list_differences(plan: Plan, artifact: Artifact) -> list[str]:
    neutral = plan.resolved.neutral_values if plan.resolved else {}
    stored, planned = neutral | artifact.settings, json.loads(json.dumps(dict(plan.settings)))
    differences = [
        f"{name} ({_format_value(stored.get(name))} -> {_format_value(value)})"
        for name, value in planned.items()
        if stored.get(name) != value
    ]
    if plan.inputs and not _has_same_inputs(plan, artifact):
        differences.append("its input")
    if plan.content != artifact.manifest["content"]:
        differences.append("the source images" if plan.kind == "data" else "the model's weights")
    return differences


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)

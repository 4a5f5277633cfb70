"""The rulesets of human play, as far as they differ in which moves are legal and in the final score."""

import re
from dataclasses import dataclass

from muzero.envs.go.rules import KO_RULES
from muzero.errors import UserError, suggest_name
from muzero.settings import Settings, make_choice_field


class UnsupportedRuleError(UserError):
    """The rules are recognised, and include one that changes the result and is not implemented."""


@dataclass(frozen=True)
class Ruleset(Settings):
    """The rules of a `Position`. The defaults are those of training. Suicide is never allowed."""

    ko: str = make_choice_field(*KO_RULES)
    """The ko rule: `positional` superko, `situational` superko, or `simple` ko."""
    scoring: str = make_choice_field("area", "territory")
    """The scoring rule: `area`, or `territory` with prisoners."""
    tax: str = make_choice_field("none", "seki")
    """With `seki`, the eyes of groups in seki count for neither player."""
    compensation: str = make_choice_field("0", "n", "n-1")
    """The points that White receives for a handicap of n stones."""

    @classmethod
    def named(cls, name: str) -> "Ruleset":
        """Return the ruleset called `name` in SGF's RU, on KGS or in KataGo, or that a KataGo rules string gives."""
        normalized = re.sub(r"[\s_-]|rules?$", "", name.lower())
        if rules := _RULESETS_BY_NAME.get(_ALIASES.get(normalized, normalized)):
            return rules
        if match := re.fullmatch(_KATAGO_RULES_PATTERN, name.lower()):
            return cls(*match.groups("0"))
        for pattern, description in _UNSUPPORTED_RULES.items():
            if re.search(pattern, normalized):
                raise UnsupportedRuleError(f"the rules '{name[:60]}' have {description}, which is not supported.")
        raise UserError(f"there are no rules called '{name[:40]}'. {suggest_name(normalized, _RULESETS_BY_NAME)}")

    @property
    def name(self) -> str:
        """The standard name of these rules, or else their KataGo rules string. `named` and KataGo accept both."""
        rules_string = f"ko{self.ko.upper()}score{self.scoring.upper()}tax{self.tax.upper()}sui0"
        if self.compensation != "0":
            rules_string += f"whb{self.compensation.upper()}"
        return next((name for name, rules in _STANDARD_RULESETS.items() if rules == self), rules_string)

    def get_handicap_compensation(self, handicap: int) -> int:
        """Return the points that White receives for a handicap of `handicap` stones."""
        return {"0": 0, "n": handicap, "n-1": max(0, handicap - 1)}[self.compensation]


_STANDARD_RULESETS = {
    "Tromp-Taylor": Ruleset(),
    "Chinese": Ruleset("simple", compensation="n"),
    "Chinese-KGS": Ruleset(compensation="n"),
    "Japanese": Ruleset("simple", "territory", "seki"),
    "AGA": Ruleset("situational", compensation="n-1"),
    "NZ": Ruleset("situational"),
    "GOE": Ruleset("situational", compensation="n"),
}
_RULESETS_BY_NAME = {name.lower().replace("-", ""): rules for name, rules in _STANDARD_RULESETS.items()}
_ALIASES = {
    alias: name
    for name, aliases in {
        "tromptaylor": "tt tromp",
        "chinese": "cn china 中国 中國 中国规则",
        "chinesekgs": "chineseogs",
        "japanese": "jp jpn japan korean ko kr korea 日本 日本规则 한국",
        "aga": "bga french",
        "nz": "newzealand",
        "goe": "ing ings",
    }.items()
    for alias in aliases.split()
}
_KATAGO_RULES_PATTERN = (
    rf"ko({'|'.join(KO_RULES)})score(area|territory)tax(none|seki)sui[01]"
    r"(?:button0)?(?:whb(n-1|n|0))?(?:fpok[01])?(?:komi[-0-9.]+)?"
)
_UNSUPPORTED_RULES = {
    "button(?!0)": "a button (half a point for the first pass)",
    "taxall|^stonescoring$|^ancient(area|territory)$": "a group tax",
    "kospight": "Spight's ko rule",
}

"""Street addresses: a house number beside a word for a street, in the common European forms."""

import re
from collections.abc import Iterator

from evalr_tracing._privacy.pii.identifier import HEURISTIC_CONFIDENCE, Identifier

_NUMBER = r"\d{1,5}[A-Za-z]?"
_NAME = r"(?:[A-ZÀ-ÞĀ-ž][\w'’-]{0,24}(?:\.(?=\ [A-Z]))?|\d{1,3}(?:st|nd|rd|th))"
_PARTICLE = r"(?:d[aeiou][sl]?|dell[aeo]|degli|dei|l[aeo]s?)"
_NAMES = rf"(?:(?:{_PARTICLE}\ ){{0,2}}(?:[dl]['’])?{_NAME},?\ ){{1,4}}"
_LOWERCASE_NAME = (
    r"(?!(?:the|a|an|of|on|in|to|and|or|for|by|per|at|down|minutes?|miles?|lanes?|new)\ )[a-z]+"
)
_STREET_SUFFIX = (
    r"Street|St|Road|Rd|Avenue|Ave|Boulevard|Blvd|Lane|Ln|Terrace|Crescent|Parkway|Pkwy|Highway"
    r"|Hwy|Square|Place|Close|Circle|Plaza|Gardens|Mews|Way|Str|Ct|Dr(?!\.?\ [A-Z][a-z])"
    r"|(?<!Google\ )(?<!Hard\ )(?<!Flash\ )Drive|(?<!Supreme\ )Court"
)
_STREET_PREFIX = (
    r"[Rr]ue|[Aa]venue|[Bb]oulevard|[Cc]hemin|[Qq]uai|Via|Viale|Corso|Piazza|Strada|Calle|Avenida"
    r"|Avda\.|Av\.|Paseo|Plaza|Carrer|Rua|Travessa|Praça|ul\.|al\.|Jalan"
)
_COMPOUND_SUFFIX = (
    r"stra(?:ss|ß)e|str\.|gasse|platz|allee|damm|weg|straat|laan|gracht|plein|gatan|vägen|gata"
    r"|veien|vegen|vej|gade|stræde|katu|\ (?:Stra(?:ss|ß)e|Str\.|Allee|Platz|Weg|utca|út|u\.)"
)
_ADDRESS = re.compile(
    rf"""\b(?:
        (?=\d)(?<![$€£.,:])(?<!\b[Ii]n\ )(?<!\b[Tt]he\ )
        (?<![Pp]assage\ )(?<![Pp]age\ )(?<![Ss]tep\ )(?<![Oo]ption\ )(?<![Ss]ource\ )(?:
            {_NUMBER},?\s(?:{_NAME}\s){{1,4}}(?:{_STREET_SUFFIX})\b
          | {_NUMBER}\ (?:{_LOWERCASE_NAME}\ ){{1,2}}
            (?:street|road|avenue|boulevard|st|rd|ave)\b(?!\ (?!suite|apt|unit)[a-z])
          | {_NUMBER},?\ (?:{_STREET_PREFIX})\ (?:{_PARTICLE}\ ){{0,2}}(?:[dl]['’])?{_NAME}
        )
      | (?:{_STREET_PREFIX})\ {_NAMES}{_NUMBER}\b
      | [A-ZÀ-Þ][\w-]{{2,30}}(?:{_COMPOUND_SUFFIX})\ {_NUMBER}\b
      | (?i:p\.?\ ?o\.?\ box\ \d+|apt\.?\ \#?\d+\w?|[adf]po\ a[aep]\ \d{{5}})
      | Suite\ \d{{3,4}}\b(?<!20\d\d)
      | (?i:address(?:\ is)?:?|(?:lives?|living|resides?|located)\ (?:at|on)|corner\ of)
        \s{{1,8}}(?:{_NUMBER}\ {_NAME}|{_NAMES}{_NUMBER}\b(?![.:]\d))
    )""",
    re.VERBOSE,
)
# The apartment, town and postcode that follow are part of the address too.
_LOCALITY = re.compile(rf"(?:(?:\.?,\s{{0,2}}| |\n ?)(?:{_NAME}(?<!\.)|\d[\w-]{{0,9}})){{0,8}}")


def find_street_addresses(text: str) -> Iterator[Identifier]:
    for match in _ADDRESS.finditer(text):
        locality = _LOCALITY.match(text, match.end())
        assert locality  # all of the pattern is optional
        yield Identifier(match.start(), locality.end(), "street address", HEURISTIC_CONFIDENCE)

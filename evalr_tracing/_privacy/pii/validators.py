"""The checksums of python-stdnum, whose import is slow. `configure` and `observe` preload it."""

from collections.abc import Callable
from functools import partial

from stdnum import iban, luhn
from stdnum.au import tfn
from stdnum.br import cpf
from stdnum.ca import sin
from stdnum.ch import ssn as swiss_ssn
from stdnum.de import idnr
from stdnum.es import dni, nie
from stdnum.fi import hetu
from stdnum.fr import nir
from stdnum.gb import nhs
from stdnum.in_ import aadhaar, pan
from stdnum.iso7064 import mod_11_2
from stdnum.it import codicefiscale
from stdnum.kr import rrn
from stdnum.mx import curp
from stdnum.nl import bsn
from stdnum.no import fodselsnummer
from stdnum.pl import pesel
from stdnum.se import personnummer
from stdnum.tr import tckimlik
from stdnum.us import ssn

VALIDATORS: dict[str, Callable[[str], bool]] = {
    **{
        module.__name__.removeprefix("stdnum."): module.is_valid
        for module in (
            *(luhn, tfn, cpf, sin, swiss_ssn, idnr, dni, nie, hetu, nir, nhs, aadhaar, pan),
            *(codicefiscale, rrn, curp, bsn, fodselsnummer, pesel, personnummer, tckimlik, ssn),
        )
    },
    # The country check would reject banks that python-stdnum does not list.
    "iban": partial(iban.is_valid, check_country=False),
    "cn.ric": mod_11_2.is_valid,  # stdnum.cn.ric would load a large list of places at first use
}

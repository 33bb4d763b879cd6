"""One file per dataset."""

from data_modules.cad60 import CAD60
from data_modules.demo import Demo
from data_modules.folder import Folder
from data_modules.hmdb51 import HMDB51, JHMDB
from data_modules.hollywood2 import Hollywood2
from data_modules.human36m import Human36M
from data_modules.mpii import MPII
from data_modules.msr_daily import MSRDaily
from data_modules.ntu import NTU
from data_modules.nw_ucla import NWUCLA
from data_modules.penn_action import PennAction
from data_modules.ucf11 import UCF11

__all__ = [
    "CAD60",
    "HMDB51",
    "JHMDB",
    "MPII",
    "NTU",
    "NWUCLA",
    "UCF11",
    "Demo",
    "Folder",
    "Hollywood2",
    "Human36M",
    "MSRDaily",
    "PennAction",
]

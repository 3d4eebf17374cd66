from jevref.answers import ENTROPY, Readout

answer = Readout(ENTROPY)

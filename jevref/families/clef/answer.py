from jevref.answers import TOP_PROBABILITY, Readout

answer = Readout(TOP_PROBABILITY).from_one_row

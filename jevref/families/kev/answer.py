from jevref.answers import TYPESAFE, Readout
from jevref.families.kev.prompt import render

answer = Readout(TYPESAFE, render)

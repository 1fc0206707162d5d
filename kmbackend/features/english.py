"""English words that carry no topic, and contractions."""

import re

_CAN_BE_TOPICS = """
    cannot no not never nothing without
    up down out off back over top bottom front side part
    amount bill call cry describe detail due empty fill find fire first found full interest keep last mill move name
    same serious show system thick thin third
"""
"""Those of scikit-learn's stop words that say what a message is about: "top up", "not arrived"."""
_ALSO_EMPTY = """
    did does doing having shall just
    aren couldn didn doesn don hadn hasn haven isn mustn shouldn wasn weren wouldn ll ve
    arent didnt doesnt dont hadnt havent isnt shouldnt wasnt werent wont wouldnt im ive
"""
"""Auxiliaries that the list lacks, and what is left of contractions whose apostrophe was lost."""

_IRREGULAR = {"can't": "cannot", "won't": "will not", "shan't": "shall not", "ain't": "is not"}
_NEGATION = re.compile(r"n't\b")
_ENDING = re.compile(r"'(?:re|ll|ve)\b")


def stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return ENGLISH_STOP_WORDS.difference(_CAN_BE_TOPICS.split()).union(_ALSO_EMPTY.split())


def without_contractions(text: str) -> str:
    """Of lower-case text: "couldn't" becomes "could not", and "we'll" "we"."""
    if "'" not in text:
        return text
    if "n't" in text:
        for short, long in _IRREGULAR.items():
            text = text.replace(short, long)
        text = _NEGATION.sub(" not", text)
    return _ENDING.sub("", text)

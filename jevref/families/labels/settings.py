from jevref.settings import Settings


class LabelsSettings(Settings):
    chat_template: str
    # What the template may refer to by name, such as bos_token.
    special_tokens: dict[str, str]
    # The letters that are single tokens, in the order in which options get them.
    labels: list[str]

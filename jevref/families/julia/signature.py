from jevref.families.laya.signature import signatures

__all__ = ["signatures"]

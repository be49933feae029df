"""The phone inventories. A trailing digit is a stress in English and a tone in Mandarin."""

ENGLISH_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
ENGLISH_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
MANDARIN_INITIALS = "b p m f d t n l g k h j q x zh ch sh r z c s"
MANDARIN_FINALS = (
    "a o e ai ei ao ou an en ang eng ong er i ia ie iao iou ian in iang ing iong "
    "u ua uo uai uei uan uen uang ueng v ve van vn"
)

ENGLISH_PHONES = (
    *ENGLISH_CONSONANTS.split(),
    *(vowel + stress for vowel in ENGLISH_VOWELS.split() for stress in "012"),
)
MANDARIN_PHONES = (*MANDARIN_INITIALS.split(), *(final + tone for final in MANDARIN_FINALS.split() for tone in "12345"))
PHONES = ENGLISH_PHONES + MANDARIN_PHONES

Pronunciation = tuple[str, ...]

"""Mandarin polyphones, surnames and tone sandhi."""

import re
import tarfile
from pathlib import Path

import pytest
from g2pM import G2pM

from istp_cli.text.frontend import Frontend, get_frontend_id, phonemize_table
from istp_cli.text.mandarin import split_syllable
from istp_cli.text.polyphone_model import load_polyphone_model

CPP_ARCHIVE = Path(__file__).parents[3] / "shared/corpora/cpp.tar"
CITATION_FRONTEND = Frontend(sandhi="citation")


def get_tones(frontend, text):
    return "".join(phone[-1] for phone in frontend.phones(text) if phone[-1].isdigit())


def get_syllable(phones, index):
    return re.findall(r"[a-z]+\d", "".join(phones))[index]


@pytest.mark.parametrize(
    "case",
    """
    他[为]公司工作=wei4 成绩[为]九十分=wei2 [为]保护环境=wei4 你[应]好好学习=ying1 我[得]走了=dei3 跑[得]快=de5
    头发很[长]=chang2 他[长]高了=zhang3 睡了一[觉]=jiao4 她[中]了头奖=zhong4 高兴[地]说=de5 还[差]两分钟=cha4
    [切]西瓜=qie1 [教]学楼=jiao4 一[场]比赛=chang3 把那个罐[子]拿来=zi5 衡之[子]=zi3 这[幢]大楼=zhuang4
    [率]舰队进攻=shuai4 我[曾]去过=ceng2 [曾]女士=zeng1 [单]老师=shan4 他姓[解]=xie4 [仇]先生=qiu2 [任]教授=ren4
    [任]先生=ren2 [区]书记=qu1 [朴]正男=piao2 [翟]永明=zhai2
    """.split(),  # noqa: SIM905
)
def test_selects_polyphone_reading_from_context(case):
    marked_text, expected = case.split("=")
    phones = CITATION_FRONTEND.phones(marked_text.replace("[", "").replace("]", ""))
    assert get_syllable(phones, marked_text.index("[")) == "".join(split_syllable(expected))


def test_batched_model_matches_g2pm():
    reference_model = G2pM()
    model = load_polyphone_model()
    clauses = ["他率军攻下了长城", "行", "银行行长为人正直", "其子曾任都尉并参与重修藏书楼", "龘的音乐"]
    queries = [(text, index) for text in clauses for index in range(len(text)) if text[index] in model.readings]
    expected = [
        reference_model(f"，{text}，", char_split=True)[index + 1].replace("u:", "v") for text, index in queries
    ]
    assert len(queries) > 15
    assert [max(logits, key=logits.get) for logits in model.compute_logits(queries)] == expected


@pytest.mark.skipif(not CPP_ARCHIVE.exists(), reason="needs ../shared/corpora/cpp.tar")
def test_polyphone_accuracy_on_held_out_half_of_cpp():
    with tarfile.open(CPP_ARCHIVE) as archive:
        sentences, labels = (
            archive.extractfile(f"cpp/dev.{suffix}").read().decode().splitlines()[1::2] for suffix in ("sent", "lb")
        )
    # The even lines were used to write the rules. Only the marked character's clause can affect its reading.
    clauses = [re.search("([一-龥]*)▁(.)▁([一-龥]*)", sentence) for sentence in sentences]
    texts = {str(index): "".join(clause.groups()) for index, clause in enumerate(clauses)}
    table = phonemize_table(texts, CITATION_FRONTEND, "cpp")
    expected = ["".join(split_syllable("er5" if label == "r5" else label.replace("u:", "v"))) for label in labels]
    actual = [get_syllable(phones, len(clause[1])) for phones, clause in zip(table.values(), clauses, strict=True)]
    assert sum(map(str.__eq__, actual, expected)) / len(expected) > 0.965


@pytest.mark.parametrize(
    ("text", "citation", "surface"),
    [
        ("一个", "14", "24"),
        ("一只猫", "111", "411"),
        ("一辆车", "141", "241"),
        ("一心一意", "1114", "4124"),
        ("第一天", "411", "411"),
        ("一月一日", "1414", "1414"),
        ("一百一十一", "13121", "43121"),
        ("2018年", "42112", "42112"),
        ("统一了", "315", "315"),
        ("唯一一个", "2114", "2124"),
        ("这一年", "412", "442"),
        ("看一看", "414", "454"),
        ("一步一步", "1414", "2424"),
        ("不是", "44", "24"),
        ("不卖", "44", "24"),
        ("不好", "43", "43"),
        ("不一定", "414", "424"),
        ("好不好", "343", "353"),
        ("你好", "33", "23"),
        ("买马", "33", "23"),
        ("小老虎", "333", "323"),
        ("展览馆", "333", "223"),
        ("我也很好", "3333", "2323"),
        ("好，走", "33", "33"),
    ],
)
def test_applies_sandhi_convention(text, citation, surface):
    assert get_tones(CITATION_FRONTEND, text) == citation
    assert get_tones(Frontend(sandhi="surface"), text) == surface


def test_dictionary_convention_keeps_tones_and_fingerprint_of_stored_models():
    assert get_tones(Frontend(sandhi="dictionary"), "不是，不卖，你好") == "244433"
    assert get_frontend_id("dictionary") == 1
    assert len({get_frontend_id(sandhi) for sandhi in ("surface", "citation", "dictionary")}) == 3


def test_lexicon_entry_triggers_sandhi_but_is_not_modified():
    frontend = Frontend({"乐亭": ["l", "ao4", "t", "ing2"], "马": ["m", "a3"]})
    assert get_tones(frontend, "不乐亭，买马，马好") == "2422333"

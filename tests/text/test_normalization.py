"""Text normalization, from written to spoken forms."""

import re

import pytest

from istp_cli.text.characters import fold_text
from istp_cli.text.english_normalization import normalize_english
from istp_cli.text.mandarin_normalization import normalize_mandarin

ENGLISH_CASES = {
    "amounts": """1,234,567.89 = one million two hundred thirty four thousand five hundred sixty seven point eight nine
        .5 = point five | 007 = zero zero seven | 1,2,3 = one two three | 10 000 = ten thousand | 100s = hundreds""",
    "years and decades": """in 1984 = in nineteen eighty four | 1905 = nineteen oh five | 2005 = two thousand five
        1984 people = one thousand nine hundred eighty four people | 1990s = nineteen nineties | '80s = eighties""",
    "dates": """2024-03-05 = march fifth twenty twenty four | 25/12/2023 = december twenty fifth twenty twenty three
        Jan. 2, 1999 = january second nineteen ninety nine | 4 July = the fourth of july | 5 may go = five may go""",
    "times": "10:05 PM = ten oh five p m | 9:00 = nine o'clock | 9am-5pm = nine a m to five p m",
    "ranges": """5-10 kg = five to ten kilograms | 1914–18 = nineteen fourteen to eighteen | 1st-3rd = first to third
        10%-20% = ten percent to twenty percent | 16:9 = sixteen to nine | COVID-19 = covid nineteen""",
    "money": """$1 = one dollar | £0.01 = one penny | $3.5 million = three point five million dollars
        €2bn = two billion euros | -$5 = minus five dollars | $5-$10 = five to ten dollars | 9€ = nine euros""",
    "units": """1 km = one kilometer | 60mph = sixty miles per hour | 10 m² = ten square meters | 5G = five g
        5'10" = five foot ten | 3 in a row = three in a row | 8 µm = eight micrometers""",
    "ordinals": "21st = twenty first | 100th = one hundredth | Henry VIII = henry the eighth | Act IV = act four",
    "fractions": "3/4 = three quarters | 1/2 = one half | 2 1/3 = two and a third | 24/7 = twenty four seven",
    "telephones": """(555) 123-4567 = five five five one two three four five six seven
        555-0199 = five five five zero one nine nine | +49 30 1234 = plus four nine three zero one two three four""",
    "abbreviations": """Dr. Lee = doctor lee | St. Louis = saint louis | on Main St. today = on main street today
        e.g. this = for example this | No. 5 = number five | Gen. Lee = general lee | the gen = the gen""",
    "signs": """AT&T = a t and t | 5-3=2 = five minus three equals two | C++ = c plus plus | ~5 = about five
        jo@example.com = jo at example dot com | v1.2.3 = v one point two point three""",
    "plain words": "the part I played = the part i played | the book is here = the book is here",
}
MANDARIN_CASES = {
    "amounts": """1,000个 = 一千个 | 10086个 = 一万零八十六个 | 1.2万 = 一点二万
        住了10年 = 住了十年 | 得-3分 = 得负三分""",
    "two": "2个 = 两个 | 第2名 = 第二名 | 12个 = 十二个 | 2月2日 = 二月二日 | 22000元 = 两万两千元 | 2年级 = 二年级",
    "dates": """到2024-03-05 = 到二零二四年三月五日 | 08年 = 零八年 | 90后 = 九零后 | 2000年历史 = 两千年历史
        2020-2023年 = 二零二零到二零二三年 | 03月 = 三月""",
    "times": "在10:30 = 在十点三十分 | 2:05分 = 两点零五分 | 从8:00-9:00 = 从八点到九点 | 比分3:2 = 比分三比二",
    "ratios": "涨50% = 涨百分之五十 | 涨10%-20% = 涨百分之十到百分之二十 | 是-3% = 是负百分之三 | 3/4杯 = 四分之三杯",
    "measures": "重5～10kg = 重五到十千克 | 气温-5℃ = 气温零下五摄氏度 | 花￥4.50 = 花四点五元 | 花$2万 = 花两万美元",
    "codes": "打13812345678 = 打幺三八幺二三四五六七八 | 拨打110 = 拨打幺幺零 | 110元 = 一百一十元 | 302室 = 三零二室",
    "alphanumeric": "5G网络 = 五g网络 | 买iPhone15 = 买iphone十五 | CA1234航班 = ca一二三四航班",
    "signs": "1+1=2吗 = 一加一等于二吗 | 5×3是 = 五乘三是",
}


def parse_cases(rows_by_category):
    return [
        pytest.param(*row.strip().split(" = "), id=f"{category}: {row.split(' = ')[0].strip()}")
        for category, rows in rows_by_category.items()
        for row in re.split("[|\n]", rows)
    ]


@pytest.mark.parametrize(("written", "spoken"), parse_cases(ENGLISH_CASES))
def test_normalizes_english(written, spoken):
    assert re.findall("[a-z0-9']+", normalize_english(fold_text(written))) == spoken.split()


@pytest.mark.parametrize(("written", "spoken"), parse_cases(MANDARIN_CASES))
def test_normalizes_mandarin(written, spoken):
    assert normalize_mandarin(fold_text(written)).strip() == spoken

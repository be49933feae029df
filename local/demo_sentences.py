"""Sentences for the demo corpus: templates filled from word lists that cover both languages' phones."""

import random
import re

TEMPLATES = {
    "en": [
        "the {adjective} {person} {verb} a {quality} {thing} {place}",
        "{name} {verb} the {quality} {thing} {time}",
        "{time} the {person} {action} {place}",
        "why did the {adjective} {person} {base} your {thing}",
        "please {base} this {thing} and {base} that {thing}",
        "{name} {action} {manner} while the {person} {action}",
        "we should {base} {number} {things} {time}",
        "there were {number} {quality} {things} {place}",
        "my {person} {manner} {verb} our {things}",
        "if you {base} the {thing} {name} will {base} the {things}",
        "{name} thought that her {thing} was very {quality}",
        "how could such a {adjective} {person} {base} those {things}",
    ],
    "zh": [
        "{time}{person}在{place}{action}",
        "{person}{verb}了{number}个{quality}的{thing}",
        "{person}想去{place}{action}",
        "请把{quality}的{thing}送给{person}",
        "{person}和{person}{manner}{action}",
        "为什么{person}{time}没有{verb}{thing}",
        "{place}旁边有很多{quality}的{thing}",
        "如果{person}{action}我就{verb}{thing}",
    ],
}

WORDS = {
    "en": {
        "name": "Alice, George, Ruth, Joyce, Thomas, Victor, Sarah, Howard, Charles, Zoe, Judith, Paul, Roy, Heather",
        "person": "farmer, teacher, judge, sailor, doctor, mother, brother, child, king, queen, boy, girl, lawyer, "
        "nurse, pilot, author, cook, singer, stranger, driver, shepherd, merchant, neighbor, woman, uncle, guard",
        "adjective": "young, cheerful, quiet, proud, thirsty, foolish, brave, gentle, nervous, lazy, joyful, "
        "careful, hungry, wealthy, shy, famous, jealous, noisy, casual, patient, good, busy",
        "quality": "red, yellow, beige, purple, brown, green, huge, tiny, smooth, rough, heavy, cheap, "
        "wooden, shiny, thick, round, soft, moist, sharp, warm, broken, fresh, strange, golden",
        "thing": "basket, book, coin, chair, jacket, treasure, mirror, wagon, pillow, hammer, vase, shovel, feather, "
        "cushion, towel, spoon, ladder, television, candle, whistle, zipper, toy, knife, map, cabbage, violin",
        "things": "apples, oranges, boxes, shoes, oysters, flowers, pictures, bottles, eggs, gloves, "
        "peaches, hooks, ropes, cushions, clocks, brushes, onions, papers, wheels, jewels",
        "verb": "found, bought, painted, measured, carried, dropped, washed, chose, took, pushed, "
        "borrowed, destroyed, gathered, moved, sold, threw, watched, enjoyed, counted, hid, brought, fixed",
        "base": "find, buy, paint, measure, carry, drop, wash, choose, take, push, "
        "borrow, avoid, gather, move, sell, throw, touch, enjoy, count, hide, bring, use",
        "action": "laughed, shouted, waited, danced, slept, whispered, jumped, worked, sang, stood, "
        "smiled, listened, sneezed, arrived, yawned, vanished, bathed, argued",
        "manner": "slowly, loudly, usually, quickly, politely, proudly, calmly, rarely, gladly, suddenly, often, never",
        "place": "near the river, in the garage, behind the church, on the beach, under the bridge, at the zoo, "
        "outside the house, by the north gate, in the kitchen, above the village, beyond the woods, across the yard",
        "time": "yesterday, this morning, last night, on Thursday, in June, after lunch, before dawn, at noon, "
        "last month, on that occasion, every evening, during the storm",
        "number": "two, three, four, five, six, seven, eight, nine, twelve, thirty, a thousand, a dozen",
    },
    # eSpeak NG reads the syllables xiong and qiong as English, so no word has them.
    "zh": {
        "person": "老师, 医生, 学生, 妈妈, 爸爸, 朋友, 工人, 农民, 司机, 警察, 女孩, 哥哥, 姐姐, 奶奶, 邻居, "
        "律师, 演员, 厨师, 客人, 记者, 军人, 儿童, 队员, 专家",
        "place": "学校, 公园, 图书馆, 医院, 北京, 上海, 车站, 商店, 广场, 农村, 厨房, 餐厅, 森林, 草原, 沙漠, 码头",
        "time": "今天, 昨天, 早上, 晚上, 下午, 周末, 春天, 去年, 刚才, 星期六, 冬天, 最近",
        "action": "唱歌, 跳舞, 跑步, 游泳, 看书, 写字, 吃饭, 喝茶, 画画, 休息, 下棋, 说话, 开会, 旅游, 锻炼, 滑雪, "
        "爬山, 聊天, 洗脸, 学外语",
        "verb": "买, 卖, 找到, 拿走, 带来, 准备, 发现, 选择, 检查, 收藏, 搬走, 推荐, 抓住, 购买, 摔坏, 寻找",
        "thing": "苹果, 西瓜, 电脑, 手机, 杯子, 书包, 帽子, 篮球, 蛋糕, 玩具, 风筝, 闹钟, 花瓶, 葡萄, 窗帘, 耳环, "
        "小猫, 馒头, 口袋, 冰箱, 月饼, 热水壶",
        "quality": "漂亮, 新鲜, 红色, 绿色, 黄色, 黑色, 巨大, 可爱, 奇怪, 普通, 昂贵, 柔软, 干净, 特别, 温暖, 安全",
        "manner": "经常, 正在, 偶尔, 喜欢, 总是, 必须, 愿意, 决定, 突然, 仍然",
        "number": "两, 三, 四, 五, 六, 七, 八, 九, 十二, 二十",
    },
}


def generate_sentences(language: str, sentence_count: int) -> list[str]:
    """Return `sentence_count` distinct sentences in `language` (en or zh), the same on every call."""
    rng = random.Random(language)
    words = {slot: choices.split(", ") for slot, choices in WORDS[language].items()}
    sentences: dict[str, None] = {}
    while len(sentences) < sentence_count:
        template = rng.choice(TEMPLATES[language])
        sentences[re.sub(r"{(\w+)}", lambda slot: rng.choice(words[slot[1]]), template)] = None
    return list(sentences)

"""Chinese in its two scripts, for the characters that the shop reads and writes."""

import re
import unicodedata

HAN = r"[\u3400-\u9fff]"

#: Each simplified character, then its traditional form.
_PAIRS = """
    装裝 么麼 换換 难難 适適 吗嗎 质質 货貨 后後 坏壞 寿壽 撑撐 个個 长長 几幾 时時 间間 钱錢 银銀
    现現 转轉 账賬 结結 门門 里裡 来來 营營 业業 们們 发發 递遞 邮郵 运運 费費 会會 两兩 单單 买買
    卖賣 独獨 条條 车車 价價 报報 总總 蛮蠻 贵貴 优優 点點 讲講 还還 议議 杀殺 实實 让讓 预預 块塊
    样樣 订訂 购購 对對 这這 确確 认認 谢謝 说說 暂暫 别別 没沒 准準 备備 帮幫 给給 过過 话話 虑慮
    许許 开開 记記 问問 题題 见見 喽嘍 啰囉 辆輛 变變 错錯 丰豐 产產 众眾 宝寶 马馬 凯凱 丽麗 罗羅
    荣榮 阁閣 籁籟 尔爾 奥奧 驰馳 宾賓 亚亞 兰蘭 铁鐵 龙龍 萨薩 玛瑪 达達 标標 诺諾 鲁魯 陆陸 铃鈴
    鹏鵬 红紅 领領 极極 传傳 骏駿 劳勞 莱萊 讴謳 锐銳 汉漢 赛賽 飞飛 缤繽 轩軒 欧歐 腾騰 迈邁 观觀
    纳納 统統 际際 应應 该該 写寫 厂廠 动動 双雙 轿轎 号號 专專 请請 烦煩 为為 数數 据據 铺鋪 虚虛
    构構 气氣 着著 约約 钟鐘 净淨 当當 笔筆 诉訴 无無 驾駕 经經 复覆 则則 务務 厘釐 内內 编編 诚誠
"""
#: Traditional forms that the shop reads, but does not write.
_VARIANTS = "账帳 台臺 里裏 么麽 只隻 为爲 '\u2019 '\u2018"
_TO_TRADITIONAL = {ord(pair[0]): pair[1] for pair in _PAIRS.split()}
_TO_SIMPLIFIED = {ord(pair[1]): pair[0] for pair in f"{_PAIRS} {_VARIANTS}".split()}


def normalized(message: str) -> str:
    """Normalizes a message: one line, simplified characters, and plain digits and punctuation."""
    text = unicodedata.normalize("NFKC", message).translate(_TO_SIMPLIFIED)
    return " ".join(re.sub(r"(?<=\S)\s*\n(?=\s*\D)", ", ", text).split())


def in_traditional(text: str) -> str:
    return text.translate(_TO_TRADITIONAL)


def script_of(text: str) -> str | None:
    """Either "zh-Hans" or "zh-Hant", or None if the text does not show which."""
    simplified = sum(ord(char) in _TO_TRADITIONAL for char in text)
    traditional = sum(ord(char) in _TO_SIMPLIFIED for char in re.findall(HAN, text))
    if simplified == traditional:
        return None
    return "zh-Hans" if simplified > traditional else "zh-Hant"


def words(english: str, chinese: str = "") -> str:
    """A pattern for whole English words, even beside Chinese ones, or for Chinese anywhere."""
    whole = f"(?<![a-z0-9])(?:{english})(?![a-z0-9])"
    return f"(?i:{whole}|{chinese})" if chinese else f"(?i:{whole})"

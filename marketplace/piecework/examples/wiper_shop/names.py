"""What customers call vehicles: the shop's own, and others that it must not mistake for them."""

#: Patterns in English, and in simplified Chinese with the shop's own word first.
MAKES = {
    "Toyota": ("toyota|toyata", "丰田"),
    "Honda": ("honda", "本田"),
    "Nissan": ("nissan", "日产|尼桑"),
    "Ford": ("ford", "福特"),
    "Volkswagen": ("volkswagen|volkswagon|vw", "大众|福斯"),
    "BMW": ("bmw", "宝马"),
    "Tesla": ("tesla", "特斯拉"),
}
MODELS = {
    "Camry": ("cam[ae]?r[iy]|carmy", "凯美瑞|佳美|冠美丽"),
    "Corolla": ("corolla|corola|carolla", "卡罗拉|花冠"),
    "RAV4": ("rav[ -]?4", "荣放"),
    "Civic": ("civic", "思域|喜美"),
    "Accord": ("accord", "雅阁|雅哥"),
    "CR-V": ("cr[ -]?v", ""),
    "Altima": ("altima", "天籁"),
    "F-150": ("f[ -]?150", ""),
    "Golf": ("golf", "高尔夫"),
    "X5": ("x[ -]?5", ""),
    "Model 3": ("model[ -]?(?:3|three)", ""),
}
OTHER_MAKES = (
    "acura|alfa romeo|audi|bentley|buick|byd|cadillac|chery|chevrolet|chevy|chrysler|citro[eë]n|"
    "dacia|dodge|ferrari|fiat|geely|genesis|gmc|haval|hummer|hyundai|infiniti|isuzu|jaguar|jeep|kia|lada|"
    "lamborghini|land rover|lexus|lincoln|lucid|maserati|mazda ?[236]?|mercedes(?:[ -]benz)?|benz|"
    "mg|ram|smart (?:car|for[a-z]+)|"
    "mini(?: cooper)?|mitsubishi|nio|opel|peugeot|polestar|pontiac|porsche|range rover|"
    "renault|rivian|"
    "rolls[ -]royce|saab|skoda|subaru|suzuki|vauxhall|volvo|xpeng",
    "奥迪|奔驰|宾士|宾利|别克|比亚迪|凯迪拉克|奇瑞|雪佛兰|雪铁龙|道奇|法拉利|菲亚特|吉利|哈弗|现代|"
    "英菲尼迪|捷豹|吉普|起亚|路虎|雷克萨斯|凌志|林肯|玛莎拉蒂|马自达|三菱|蔚来|标致|保时捷|雷诺|"
    "斯柯达|斯巴鲁|速霸陆|铃木|沃尔沃|小鹏|小米|理想(?=[a-z汽])|长安|长城|五菱|红旗|荣威|领克|极氪|"
    "问界|传祺|宝骏|名爵|零跑|兰博基尼|劳斯莱斯|讴歌",
)
OTHER_MODELS = (
    "corolla cross|prius|highlander|tacoma|tundra|sienna|yaris|4runner|land cruiser|supra|avalon|"
    "odyssey|hr-?v|honda fit|sentra|rogue|pathfinder|qashqai|mustang|explorer|bronco|fiesta|"
    "f-?[23]50|jetta|passat|tiguan|beetle|x[1-467]|[1-8][ -]series|model[ -]?[sxy]|cybertruck|"
    "silverado|malibu|equinox|corvette|camaro|tahoe|wrangler|cherokee|outback|forester|impreza|"
    "crosstrek|elantra|sonata|tucson|santa fe|sorento|sportage|cx-?[359]0?|miata|q[357]|a[3-8]",
    "卡罗拉锐放|汉兰达|雷凌|普拉多|普锐斯|亚洲龙|威驰|赛那|皇冠|飞度|奥德赛|缤智|皓影|轩逸|奇骏|"
    "逍客|福克斯|蒙迪欧|野马|朗逸|速腾|迈腾|帕萨特|途观|捷达|宝来|桑塔纳|[357]系(?!统)",
)

#: Any other word beside a make or a year is taken for the name of a vehicle that is not listed.
ORDINARY_WORDS = (
    "a|about|actually|after|again|ah|all|already|also|am|an|and|another|any|apologies|are|around|"
    "as|at|awd|back|bad|be|because|before|believe|best|blades?|both|bought|brand|built|but|buy|by|"
    "can|cars?|change[ds]?|cheaper|check(?:ed)?|correct(?:ion)?|costs?|could|coupe|cover|customer|"
    "dealers?(?:hip)?|definitely|deliver[a-z]*|did|different|discount|do|does|don|driver?s?|"
    "driving|early|edition|else|er|fine|factory|first|fits?|for|from|front|genuine|get|"
    "give|good|got|"
    "guess|had|has|hatch(?:back)?|have|hello|here|hey|hi|hm+|how|hybrid|i|if|im|in|inch(?:es)?|"
    "install[a-z]*|instead|is|isn|it|its|just|know|last|late|let|like|ll|looking|m|made|make|"
    "manufactured|maybe|me|meant?|mine|mistake|models?|my|need(?:s|ed)?|new(?:er)?|no|nope|not|"
    "now|oem|of|oh|ok|okay|old(?:er)?|on|ones?|only|oo+ps|or|order|original|our|own|parts?|pay|"
    "perhaps|pick[ -]?up|please|pls|prices?|probably|quote|rather|re|really|rear|registered|"
    "replace(?:ment)?|right|s|said|same|says?|sedan|sell|set|shop|should|sizes?|so|something|"
    "sorry|store|sure|suv|switch|t|take|than|thanks?|that|thats|the|then|there|these|they|think|"
    "this|those|though|thx|to|too|truck|try|typo|uh|um+|update|use|ve|vehicles?|version|wagon|"
    "wait|want|warranty|was|we|well|were|what|whats|when|which|whoops|will|windscreen|windshield|"
    "mate|forgot|[a-z]{3,}(?:ly|ing|ed)|"
    "wipers?|with|work|would|wrong|yeah|year|yep|yes|you|your|yr",
    "不好意思|对不起|抱歉|其实|实际上?|应该|好像|可能|大概|左右|确定|确认|记得|知道|[说记搞弄打写看]错|"
    "更正|等等|等一下|雨[刷刮][器片]?|生产|出厂|上牌|混动|双擎|汽油|[轿汽]?车[型子]?|型号|品牌|牌子?|"
    "原厂|专用|多少|价[格钱]|报价|保修|质保|便宜|优惠|安装|尺寸|怎么样?|什么|可以|需要|谢谢|请问|麻烦|"
    "一[下套辆台副对]|另外|现在|还是|适[合用]|下单|[换改][成为]?|如果|同样|[寸钱]|"
    "[的了吧呢吗啊呀哦嗯是有要想买款年我你您他这那个就才不没对好和或也都还再给帮请查看用开配在版新老能]",
)

"""Rebuild the bundled word vectors in data/words.

Needs `pip install sentence-transformers` and downloads the model. Running kmbackend needs neither.
"""

from pathlib import Path

from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FOLDER = Path(__file__).resolve().parents[1] / "data" / "words"

# A class for each file. Underscores stand for spaces, which the file format cannot hold.
WORDS = {
    "animals": """
        aardvark alligator alpaca anteater antelope armadillo baboon badger bear beaver bison bobcat buffalo camel cat
        cheetah chimpanzee chipmunk cobra cougar cow coyote crocodile crow deer dog dolphin donkey duck eagle elephant
        elk falcon ferret flamingo fox frog gazelle gecko giraffe goat goose gorilla hamster hawk hedgehog heron
        hippopotamus horse hyena iguana jaguar kangaroo koala lemur leopard lion lizard llama lynx meerkat mongoose
        monkey moose octopus orangutan ostrich otter owl panda panther parrot pelican penguin pig porcupine rabbit
        raccoon rat reindeer rhinoceros seal shark sheep skunk sloth snake sparrow squirrel swan tiger toad tortoise
        turtle vulture walrus warthog weasel whale wolf wombat zebra
    """,
    "fruits": """
        acai_berry apple apricot asian_pear banana barberry bilberry black_cherry black_raspberry blackberry
        blackcurrant blood_orange blueberry boysenberry breadfruit cantaloupe cherry chokeberry citron clementine
        cloudberry coconut concord_grape crab_apple cranberry custard_apple dewberry dragon_fruit durian elderberry fig
        goji_berry gooseberry grape grapefruit green_apple guava guavaberry honeyberry honeydew_melon huckleberry
        jackfruit key_lime kiwifruit kumquat lemon lime lingonberry loganberry lychee mandarin_orange mango mangosteen
        marionberry melon meyer_lemon mulberry navel_orange nectarine orange papaya passion_fruit peach pear persimmon
        pineapple plum pomegranate pomelo prickly_pear prune quince raisin raspberry red_grape redcurrant salmonberry
        sour_cherry star_fruit strawberry tamarind tangerine tayberry watermelon white_peach wild_strawberry
    """,
    "veggies": """
        acorn_squash artichoke arugula asparagus baby_carrots baby_spinach bean_sprouts beet_greens beetroot
        bell_pepper black_beans bok_choy broad_beans broccoli broccolini brussels_sprouts butter_lettuce
        butternut_squash cabbage carrot cassava cauliflower celeriac celery chickpeas chili_pepper chinese_cabbage
        chives collard_greens courgette cucumber curly_kale daikon_radish eggplant fennel garlic green_beans
        green_pepper horseradish iceberg_lettuce jalapeno kale kidney_beans kohlrabi leek lentils lettuce lima_beans
        mushroom mustard_greens napa_cabbage new_potato okra onion parsley parsnip peas pinto_beans potato pumpkin
        radish red_cabbage red_onion romaine_lettuce runner_beans rutabaga savoy_cabbage scallion shallot snow_peas
        soybeans spinach split_peas spring_onion string_beans sugar_snap_peas sweet_corn sweet_potato swiss_chard
        tomato turnip turnip_greens watercress white_onion yam zucchini
    """,
    "countries": """
        argentina australia austria belgium brazil bulgaria canada chile china colombia croatia cuba denmark egypt
        england estonia finland france germany greece hungary iceland india indonesia iran ireland israel italy japan
        kenya latvia lithuania mexico morocco netherlands new_zealand nigeria norway pakistan peru poland portugal
        romania russia scotland serbia slovakia slovenia south_africa south_korea spain sweden switzerland thailand
        ukraine vietnam
    """,
}


def main() -> None:
    model = SentenceTransformer(MODEL, device="cpu")
    # Leave out the model's last step, which scales to unit length, so that --normalize has something to compare.
    del model[-1]
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, text in WORDS.items():
        words = text.split()
        vectors = model.encode([word.replace("_", " ") for word in words])
        lines = [" ".join([word, *(f"{x:.3f}" for x in vector)]) for word, vector in zip(words, vectors, strict=True)]
        (FOLDER / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        print(f"{name}: {len(words)} words")


if __name__ == "__main__":
    main()

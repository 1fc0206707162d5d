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
        aardvark alligator alpaca antelope armadillo baboon badger bear beaver bison buffalo camel cat cheetah
        chimpanzee chipmunk cow coyote crocodile deer dog dolphin donkey eagle elephant elk falcon ferret flamingo fox
        frog gazelle giraffe goat gorilla hamster hedgehog heron hippopotamus horse hyena iguana jaguar kangaroo koala
        lemur leopard lion lizard llama meerkat monkey moose octopus orangutan ostrich otter owl panda parrot pelican
        penguin pig porcupine rabbit raccoon reindeer rhinoceros shark sheep skunk sloth snake sparrow squirrel tiger
        tortoise turtle walrus weasel whale wolf wombat zebra
    """,
    "fruits": """
        acai_berry apple apricot banana bilberry blackberry blackcurrant blood_orange blueberry boysenberry cantaloupe
        cherry clementine cloudberry coconut crab_apple cranberry dragon_fruit durian elderberry fig goji_berry
        gooseberry grape grapefruit guava honeydew_melon huckleberry jackfruit key_lime kiwifruit kumquat lemon lime
        lingonberry loganberry lychee mandarin_orange mango mangosteen melon mulberry nectarine orange papaya
        passion_fruit peach pear persimmon pineapple plum pomegranate pomelo quince raisin raspberry redcurrant
        star_fruit strawberry tamarind tangerine watermelon
    """,
    "veggies": """
        artichoke arugula asparagus bean_sprouts beetroot bell_pepper bok_choy broad_beans broccoli broccolini
        brussels_sprouts butternut_squash cabbage carrot cassava cauliflower celeriac celery chickpeas chili_pepper
        chives collard_greens courgette cucumber eggplant fennel garlic green_beans horseradish iceberg_lettuce
        jalapeno kale kidney_beans kohlrabi leek lentils lettuce mushroom mustard_greens napa_cabbage okra onion
        parsley parsnip peas potato pumpkin radish red_cabbage red_onion romaine_lettuce rutabaga scallion shallot
        snow_peas soybeans spinach spring_onion sweet_corn sweet_potato swiss_chard tomato turnip watercress zucchini
    """,
    "countries": """
        afghanistan albania algeria angola argentina armenia australia austria azerbaijan bangladesh belarus belgium
        bhutan bolivia botswana brazil bulgaria cambodia cameroon canada chile china colombia costa_rica croatia cuba
        cyprus denmark ecuador egypt estonia ethiopia fiji finland france germany ghana greece guatemala haiti honduras
        hungary iceland india indonesia iran iraq ireland israel italy jamaica japan kazakhstan kenya kuwait laos latvia
        lebanon libya lithuania luxembourg madagascar malaysia malta mexico moldova mongolia morocco mozambique myanmar
        namibia nepal netherlands new_zealand nicaragua nigeria norway oman pakistan panama paraguay peru philippines
        poland portugal qatar romania russia rwanda saudi_arabia senegal serbia singapore slovakia slovenia somalia
        south_africa south_korea spain sri_lanka sudan sweden switzerland syria tanzania thailand tunisia turkey uganda
        ukraine uruguay uzbekistan venezuela vietnam yemen zambia zimbabwe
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
